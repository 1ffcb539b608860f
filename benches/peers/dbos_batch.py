"""The batch job on DBOS: one workflow for each file of data/, in which each request and tool is a step."""
# mypy: disable-error-code="import-not-found"

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from anthropic import Anthropic
from dbos import DBOS

Block = dict[str, Any]

CLIENT = Anthropic()
TOOLS = [
    {"name": name, "input_schema": {"type": "object", "properties": {key: {"type": "string"} for key in keys}}}
    for name, keys in [("bash", ["command"]), ("write", ["file_path", "content"])]
]


def ask(messages: list[Block]) -> list[Block]:
    reply = CLIENT.messages.create(model="claude-haiku-4-5", max_tokens=4096, tools=TOOLS, messages=messages)
    return [block.model_dump(exclude_none=True) for block in reply.content]


def run_tool(name: str, arguments: dict[str, str]) -> str:
    if name == "bash":
        return subprocess.run(["bash", "-c", arguments["command"]], capture_output=True, text=True, check=False).stdout
    Path(arguments["file_path"]).write_text(arguments["content"])
    return "Written."


ASK, RUN_TOOL = DBOS.step()(ask), DBOS.step()(run_tool)


def summarize(path: Path) -> None:
    messages: list[Block] = [{"role": "user", "content": str(path)}]
    while calls := [block for block in ASK(messages) if block["type"] == "tool_use"]:
        results = [
            {"type": "tool_result", "tool_use_id": call["id"], "content": RUN_TOOL(call["name"], call["input"])}
            for call in calls
        ]
        messages += [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]
    assert Path(path.name).exists()


def main() -> None:
    DBOS(config={"name": "batch", "system_database_url": "sqlite:///steps.sqlite", "run_admin_server": False})
    workflow = DBOS.workflow()(summarize)
    DBOS.launch()
    with ThreadPoolExecutor(int(sys.argv[1])) as pool:
        list(pool.map(workflow, Path("data").iterdir()))
    DBOS.destroy()


main()
