"""Checks a listed price against Pi's, LiteLLM's and genai-prices', and adds what the list cannot say.

The listed rates stay as they are, and whatever replaces them goes under `periods`. The runtime can
then tell whether a newer copy of the list has news, or only the same stale rates.
"""

import sys
from datetime import UTC, datetime
from itertools import combinations
from math import isclose
from typing import Any

# Only whoever regenerates the table installs this package.
from genai_prices import data, types  # type: ignore[import-not-found, unused-ignore]

Record = dict[str, Any]

# What LiteLLM puts before the id, and the provider's id in genai-prices.
NAMES: dict[str, tuple[list[str], str | None]] = {
    "amazon-bedrock": ([""], "aws"),
    "anthropic": ([""], "anthropic"),
    "azure-openai-responses": (["azure/", "azure_ai/"], "azure"),
    "cerebras": (["cerebras/"], "cerebras"),
    "deepseek": (["deepseek/"], "deepseek"),
    "fireworks": (["fireworks_ai/"], "fireworks"),
    "github-copilot": (["github_copilot/"], "github-copilot"),
    "google": (["gemini/"], "google"),
    "google-vertex": (["vertex_ai/"], "google"),
    "groq": (["groq/"], "groq"),
    "minimax": (["minimax/"], "minimax"),
    "mistral": (["mistral/"], "mistral"),
    "moonshotai": (["moonshot/"], "moonshotai"),
    "openai": ([""], "openai"),
    "openrouter": (["openrouter/"], "openrouter"),
    "together": (["together_ai/"], "together"),
    "vercel-ai-gateway": (["vercel_ai_gateway/"], None),
    "xai": (["xai/"], "x-ai"),
    "zai": (["zai/"], "zai"),
}
LITELLM_RATES = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
}
TODAY = datetime.now(UTC).date()


def agree(one: Record | None, other: Record | None) -> bool:
    if not one or not other:
        return False
    return all(isclose(one[key], other[key], rel_tol=0.01) for key in ("input", "output"))


def shown(cost: Record) -> str:
    return f"${cost['input']:g}/${cost['output']:g}"


def from_litellm(entry: Record) -> Record | None:
    cost = {key: round(entry[theirs] * 1e6, 6) for key, theirs in LITELLM_RATES.items() if entry.get(theirs)}
    return cost if "input" in cost and "output" in cost else None


def from_genai(price: types.ModelPrice) -> Record | None:
    given = {key: rate for key in LITELLM_RATES if (rate := getattr(price, f"{key}_mtok", None)) is not None}

    def above(size: int) -> Record:
        def rate_of(rate: Any) -> float:
            if not isinstance(rate, types.TieredPrices):
                return float(rate)
            return float([rate.base, *(tier.price for tier in rate.tiers if tier.start <= size)][-1])

        return {key: rate_of(rate) for key, rate in given.items()}

    sizes = {tier.start for rate in given.values() if isinstance(rate, types.TieredPrices) for tier in rate.tiers}
    tiers = [above(size) | {"tier": {"size": size}} for size in sorted(sizes)]
    return above(0) | ({"tiers": tiers} if tiers else {}) if "input" in given and "output" in given else None


def dated_prices(provider_id: str | None, model_id: str) -> tuple[Record | None, list[Record]]:
    """Today's price in genai-prices, and the changes that it announces."""
    provider = next((it for it in data.providers if it.id == provider_id), None)
    model = provider.find_model(model_id.lower()) if provider else None
    if not model:
        return None, []
    if isinstance(model.prices, types.ModelPrice):
        return from_genai(model.prices), []
    current, coming = None, []
    for entry in model.prices:
        when, cost = entry.constraint, from_genai(entry.prices)
        start = when.start_date if isinstance(when, types.StartDateConstraint) else None
        if when is None or (start and start <= TODAY):
            current = cost
        elif start and cost:
            coming.append(cost | {"from": start.isoformat()})
    return current, coming


def peak_periods(peak: Record, off_peak_windows: list[Record]) -> list[Record]:
    """LiteLLM names the cheap hours, and the table the dear ones."""
    dear = {day: set(range(24)) for day in range(1, 8)}
    for window in off_peak_windows:
        spans = window["hours_utc"]
        for span in [spans] if isinstance(spans, str) else spans:
            start, end = (int(time.removesuffix(":00")) for time in span.split("-"))
            for day in window.get("weekdays", dear):
                dear[day] -= {hour % 24 for hour in range(start, end if end > start else end + 24)}
    days_by_hours: dict[tuple[int, ...], list[int]] = {}
    for day, hours in dear.items():
        days_by_hours.setdefault(tuple(sorted(hours)), []).append(day)
    return [peak | {"weekdays": days, "hours": list(hours)} for hours, days in days_by_hours.items() if hours]


def check(key: str, listed: Record, of_pi: Record | None, litellm: Record) -> Record:
    provider, model_id = key.split("/", 1)
    prefixes, genai_id = NAMES.get(provider, ([], None))
    entry: Record = next((litellm[prefix + model_id] for prefix in prefixes if prefix + model_id in litellm), {})
    of_litellm = from_litellm(entry)
    of_genai, coming = dated_prices(genai_id, model_id)
    cost, periods = listed, []

    off_peak: Record = entry.get("off_peak_pricing") or {}
    if of_litellm and (cheap := from_litellm(off_peak)):
        cost = cheap
        periods = ([] if agree(cost, listed) else [cost]) + peak_periods(of_litellm, off_peak["windows"])
    else:
        # Two sources that agree overrule the list. LiteLLM's own tiers are not read, so it only votes.
        pairs = combinations([of_pi, of_genai, of_litellm], 2)
        agreed = next((one for one, other in pairs if agree(one, other)), None)
        if agreed and not agree(agreed, listed):
            print(f"corrected {key}: {shown(listed)} to {shown(agreed)}", file=sys.stderr)
            cost, periods = agreed, [agreed]
        if of_litellm and not agree(cost, of_litellm):
            print(f"differs   {key}: {shown(cost)}, LiteLLM {shown(of_litellm)}", file=sys.stderr)
    # genai-prices matches ids by patterns, so its dates count only where its price shows the same model.
    if agree(cost, of_genai):
        periods += coming

    additions: Record = {"periods": periods}
    if provider == "google-vertex":
        additions["regional_factor"] = entry.get("regional_endpoint_uplift_multiplier")
    return listed | {name: value for name, value in additions.items() if value}
