"""Steers a server that was started with --no-autostart: start, skip, roll back, shut down.

    pip install websockets
    python docs/client.py PORT FIRST_CODON SECOND_CODON
"""

import json
import sys
import uuid
from typing import Any

from websockets.sync.client import ClientConnection, connect


def send(server: ClientConnection, command: str, **data: Any) -> None:
    server.send(json.dumps({"id": str(uuid.uuid4()), "type": command, "data": data}))


def until(server: ClientConnection, wanted: str) -> Any:
    """The data of the next event of this type. A refused command ends the program."""
    for message in server:
        event = json.loads(message)
        if event["type"] == wanted:
            return event["data"]
        if event["type"] == "error" and "commandId" in event["data"]:
            sys.exit(f"{event['data']['code']}: {event['data']['message']}")
    sys.exit(f"The server closed before {wanted}")


def main(port: str, first: str, second: str) -> None:
    with connect(f"ws://localhost:{port}", max_size=None) as server:
        server.send(json.dumps({"type": "handshake", "data": {"mode": "readandwrite"}}))
        until(server, "server.idle")

        send(server, "codon.start", codonId=first)
        print(until(server, "server.idle")["message"])

        send(server, "codon.start", codonId=second)
        until(server, "codon.started")
        send(server, "codon.skip")
        print(until(server, "server.idle")["message"])

        send(server, "rollback.toCodon", codonId=first, checkpointType="completed")
        print("Rolled back to", until(server, "rollback.completed")["codonId"])

        send(server, "server.shutdown")
        print(until(server, "info")["message"])


if __name__ == "__main__":
    main(*sys.argv[1:])
