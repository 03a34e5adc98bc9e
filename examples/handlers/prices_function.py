"""The prices handler as a function, with the module that the wheel installs.

siding run … --exec "python3 examples/handlers/prices_function.py examples/prices.json"
"""

import json
import sys
from pathlib import Path

import siding


def invoice(event: siding.Event) -> siding.Result:
    """Turn an order into an invoice, once its item has a price."""
    try:
        order = event.json()
        item, qty = str(order["item"]), int(order["qty"])
    except (KeyError, TypeError, ValueError) as error:
        raise siding.Reject("malformed", repr(error)) from error
    try:
        prices = json.loads(Path(sys.argv[1]).read_bytes())
    except (OSError, ValueError) as error:
        raise siding.Unavailable("no-price-list", repr(error)) from error
    if item not in prices:
        raise siding.Retry("no-price", f"no price for {item} yet")
    return {"item": item, "cents": prices[item] * qty}


if __name__ == "__main__":
    siding.serve(invoice)
