"""The batch job on LangGraph: one agent for each file of data/, with every step saved in SQLite."""
# mypy: disable-error-code="import-not-found"

import operator
import subprocess
import sys
from pathlib import Path
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send


class Batch(TypedDict):
    done: Annotated[list[str], operator.add]


def bash(command: str) -> str:
    """Runs a shell command."""
    return subprocess.run(["bash", "-c", command], capture_output=True, text=True, check=False).stdout


def write(file_path: str, content: str) -> str:
    """Writes a file."""
    Path(file_path).write_text(content)
    return "Written."


AGENT = create_agent(ChatAnthropic(model="claude-haiku-4-5"), [bash, write])


def summarize(path: Path) -> Batch:
    AGENT.invoke({"messages": [("user", str(path))]})
    assert Path(path.name).exists()
    return {"done": [path.name]}


def main() -> None:
    graph = StateGraph(Batch)
    graph.add_node("summarize", summarize)
    graph.add_conditional_edges(START, lambda _: [Send("summarize", it) for it in Path("data").iterdir()])
    with SqliteSaver.from_conn_string("steps.sqlite") as saver:
        config = {"configurable": {"thread_id": "batch"}, "max_concurrency": int(sys.argv[1])}
        graph.compile(checkpointer=saver).invoke({"done": []}, config, durability="sync")


main()
