"""A handler as a child process: one JSON object per line, each way.

siding run … --exec "python3 examples/handlers/prices.py examples/prices.json"
"""

import json
import sys
from pathlib import Path
from typing import Any


def handle(event: dict[str, Any], prices: dict[str, int]) -> dict[str, Any]:
    """Turn an order into an invoice, once its item has a price."""
    try:
        order = json.loads(event["value"])
        item, qty = str(order["item"]), int(order["qty"])
    except (KeyError, TypeError, ValueError) as error:
        return {"outcome": "reject", "code": "malformed", "reason": repr(error)}
    if item not in prices:
        return {"outcome": "retry", "code": "no-price", "reason": f"no price for {item} yet"}
    invoice = {"item": item, "cents": prices[item] * qty}
    return {"outcome": "ok", "outputs": [{"value": json.dumps(invoice)}]}


def main() -> None:
    """Answer each line. Without the flush, siding would never see the answer."""
    for line in sys.stdin:
        event = json.loads(line)
        try:
            reply = handle(event, json.loads(Path(sys.argv[1]).read_bytes()))
        except (OSError, ValueError) as error:
            reply = {"outcome": "unavailable", "code": "no-price-list", "reason": repr(error)}
        print(json.dumps({"id": event["id"], **reply}), flush=True)


if __name__ == "__main__":
    main()
