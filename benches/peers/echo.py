"""A child process that echoes each event, alone or in a batch."""

import json
import sys
from typing import Any


def echo(event: dict[str, Any]) -> dict[str, Any]:
    """Make the event's value its output."""
    return {"id": event["id"], "outcome": "ok", "outputs": [{"value": event["value"]}]}


for line in sys.stdin:
    call = json.loads(line)
    print(json.dumps([echo(event) for event in call] if isinstance(call, list) else echo(call)), flush=True)
