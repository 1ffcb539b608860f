#!/usr/bin/env python3
"""Links the Linux binary with the functions that a usual run calls next to each other.

The kernel maps code 64 KB at a time, so a run would otherwise hold nearly all of it in memory.
rustc calls this as its linker; see build_release.sh. It links once, runs a small hank under
Valgrind to list the functions that are called, and links again.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

CALLS: list[tuple[str, dict[str, str]]] = [
    ("Bash", {"command": "ls read_only_data_source | sort"}),
    ("Write", {"file_path": "a.md", "content": "one"}),
    ("Read", {"file_path": "a.md"}),
    ("Edit", {"file_path": "a.md", "old_string": "one", "new_string": "two"}),
]
CODON: dict[str, object] = {
    "id": "work",
    "name": "Work",
    "model": "claude-haiku-4-5",
    "continuationMode": "fresh",
    "promptText": "Work.",
    "checkpointedFiles": ["*.md"],
}
LOOP: dict[str, object] = {
    "type": "loop",
    "id": "again",
    "name": "Again",
    "terminateOn": {"type": "iterationLimit", "limit": 2},
    "codons": [{**CODON, "id": "more", "continuationMode": "continue-previous"}],
}


def reply(turn: int) -> str:
    """A stream of Anthropic's API, with the turn's call or else a last text."""
    block: dict[str, object] = {"type": "text", "text": ""}
    delta, stop = {"type": "text_delta", "text": "Done."}, "end_turn"
    if turn < len(CALLS):
        name, arguments = CALLS[turn]
        block = {"type": "tool_use", "id": f"toolu_{turn}", "name": name, "input": {}}
        delta, stop = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}, "tool_use"
    usage = {"input_tokens": 100, "output_tokens": 20}
    events: dict[str, dict[str, object]] = {
        "message_start": {"message": {"id": "msg", "usage": usage}},
        "content_block_start": {"index": 0, "content_block": block},
        "content_block_delta": {"index": 0, "delta": delta},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": {"stop_reason": stop}, "usage": usage},
        "message_stop": {},
    }
    return "".join(
        f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n"
        for kind, data in events.items()
    )


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        request = self.rfile.read(int(self.headers["content-length"]))
        stream = reply(request.count(b'"tool_result"')).encode()
        self.send_response_only(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(stream), stream))


def called_functions(binary: Path, folder: Path) -> set[str]:
    (folder / "hank.json").write_text(json.dumps({"hank": [CODON, LOOP]}))
    (folder / "data").mkdir()
    (folder / "data" / "notes.txt").write_text("notes")
    (folder / "exec" / "agentRoot").mkdir(parents=True)
    (folder / "exec" / "agentRoot" / "b.md").write_text("there before")
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    environment = {
        "PATH": "/usr/bin:/bin",
        "HOME": str(folder),
        "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{server.server_port}",
        "ANTHROPIC_API_KEY": "made-up-key",
        "HANKWEAVE_RUNTIME_NO_ONLINE_MODEL_CHECKS": "1",
    }
    tracer = ["valgrind", "-q", "--tool=callgrind", "--demangle=no"]
    run = [str(binary), "hank.json", "data", "--headless", "--harness", "builtin"]
    for flags in ([], ["-e", "exec", "-y"]):
        subprocess.check_output(tracer + run + flags, cwd=folder, env=environment)
    profiles = "".join(path.read_text() for path in folder.glob("callgrind.out.*"))
    return set(re.findall(r"^c?fn=\(\d+\) ([^'\s]+)", profiles, re.MULTILINE))


def linker_flags() -> list[str]:
    """For the lld that comes with Rust."""
    libraries = subprocess.check_output(["rustc", "--print", "target-libdir"], text=True)
    flags = [f"-B{Path(libraries.strip()).parent}/bin/gcc-ld", "-fuse-ld=lld", "-Wl,--icf=safe"]
    # Packed relocations take 2 MB less, but an older glibc cannot load them.
    glibc = (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ").split(".")
    if [int(part) for part in glibc] >= [2, 36]:
        flags.append("-Wl,-z,pack-relative-relocs")
    return flags


def main(arguments: list[str]) -> None:
    link = ["cc", *arguments, *linker_flags()]
    subprocess.run([word for word in link if word != "-Wl,--strip-all"], check=True)
    binary = Path(arguments[arguments.index("-o") + 1]).resolve()
    with tempfile.TemporaryDirectory() as folder:
        order = Path(folder, "order.txt")
        order.write_text("\n".join(sorted(called_functions(binary, Path(folder)))))
        ordering = [f"-Wl,--symbol-ordering-file={order}", "-Wl,--no-warn-symbol-ordering"]
        subprocess.run(link + ordering, check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
