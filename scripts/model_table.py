#!/usr/bin/env python3
"""Writes the bundled model table to stdout. docs/reference/models.md names its inputs.

usage: model_table.py MODELS_DEV_JSON PI_AI_DATA_DIR LITELLM_JSON > src/model/catalog/models.tsv

It needs `pip install genai-prices`. The prices that it corrects, and those on which LiteLLM still
differs, are listed on stderr.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from price_checks import Record, check

# Our provider ids, each with the other names that the sources give it.
PROVIDERS: dict[str, list[str]] = {
    "amazon-bedrock": ["aws_bedrock"],
    "anthropic": [],
    "azure-openai-responses": ["azure", "azure.openai"],
    "cerebras": [],
    "deepseek": [],
    "fireworks": ["fireworks-ai"],
    "github-copilot": ["copilot"],
    "google": ["gcp.gemini"],
    "google-vertex": ["vertexai"],
    "groq": [],
    "huggingface": [],
    "minimax": [],
    "mistral": [],
    "moonshotai": ["moonshot"],
    "nvidia": [],
    "openai": [],
    "opencode": [],
    "openrouter": [],
    "together": ["togetherai"],
    "vercel-ai-gateway": ["vercel"],
    "xai": [],
    "zai": [],
}
FIELDS = "name family attachment reasoning tool_call temperature modalities knowledge release_date last_updated"
# What src/model/catalog/record.rs assumes for a missing field.
DEFAULTS: Record = {
    "attachment": False,
    "reasoning": False,
    "tool_call": False,
    "modalities": {"input": ["text"], "output": ["text"]},
}
RATES = {"input": "input", "output": "output", "cache_read": "cacheRead", "cache_write": "cacheWrite"}


def rates(cost: Record) -> Record:
    return {key: cost[key] for key in RATES if key in cost}


def from_models_dev(model: Record) -> Record | None:
    limit: Record = model.get("limit", {})
    writes_text = "text" in model.get("modalities", {}).get("output", ["text"])
    if not (writes_text and limit.get("context") and limit.get("output")):
        return None
    record: Record = {key: model[key] for key in FIELDS.split() if key in model}
    record["limit"] = {"context": limit["context"], "output": limit["output"]}
    cost: Record = model.get("cost", {})
    if "input" in cost and "output" in cost:
        record["cost"] = rates(cost)
        if "tiers" in cost:
            record["cost"]["tiers"] = [rates(tier) | {"tier": {"size": tier["tier"]["size"]}} for tier in cost["tiers"]]
    return record


def pi_rates(cost: Record) -> Record:
    # Pi writes 0 for a cache price that it does not know.
    return {key: cost[theirs] for key, theirs in RATES.items() if cost.get(theirs) or "cache" not in key}


def from_pi(model: Record) -> Record:
    record: Record = {
        "name": model["name"],
        "attachment": "image" in model["input"],
        "reasoning": model["reasoning"],
        "tool_call": True,
        "modalities": {"input": model["input"], "output": ["text"]},
        "limit": {"context": model["contextWindow"], "output": model["maxTokens"]},
    }
    cost: Record = model["cost"]
    if cost["input"] > 0:  # Its 0 may mean free or unknown.
        record["cost"] = pi_rates(cost)
        if "tiers" in cost:
            record["cost"]["tiers"] = [
                pi_rates(tier) | {"tier": {"size": tier["inputTokensAbove"]}}
                for tier in cost["tiers"]
            ]
    return record


def pi_models(path: Path) -> Iterator[Record]:
    if path.exists():
        for models in json.loads(path.read_text()).values():
            yield from (model for key, model in models.items() if key.startswith("chat:"))


def ids_of(provider: str, model_id: str) -> list[str]:
    """Of Vertex's models we run two families, which it also knows without their version."""
    if provider != "google-vertex":
        return [model_id]
    return [model_id, model_id.split("@")[0]] if model_id.startswith(("claude-", "gemini-")) else []


def main(models_dev: str, pi_data: str, litellm_json: str) -> None:
    source: Record = json.loads(Path(models_dev).read_text())
    litellm: Record = json.loads(Path(litellm_json).read_text())
    table: dict[str, tuple[str, Record]] = {}
    pi_costs: dict[str, Record] = {}

    def add(provider: str, model_id: str, record: Record | None) -> None:
        for key in (f"{provider}/{name}" for name in ids_of(provider, model_id)):
            if record:
                kept = table.setdefault(key.lower(), (key, dict(record)))[1]
                if "cost" in record:
                    kept.setdefault("cost", record["cost"])

    for provider, others in PROVIDERS.items():
        names = [provider, *others]
        for name in names:
            for model_id, model in source.get(name, {}).get("models", {}).items():
                add(provider, model_id, from_models_dev(model))
        for name in names:
            for model in pi_models(Path(f"{pi_data}/{name}.json")):
                record = from_pi(model)
                add(provider, model["id"], record)
                if "cost" in record:
                    pi_costs[f"{provider}/{model['id']}"] = record["cost"]

    for _, (key, record) in sorted(table.items()):
        if "cost" in record:
            record["cost"] = check(key, record["cost"], pi_costs.get(key), litellm)
        record = {name: value for name, value in record.items() if DEFAULTS.get(name) != value}
        print(key, json.dumps(record, separators=(",", ":"), ensure_ascii=False), sep="\t")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
