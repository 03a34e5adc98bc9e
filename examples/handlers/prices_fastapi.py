"""A handler in FastAPI: the body is the event's value, and the status is the outcome.

PRICES=examples/prices.json uvicorn --app-dir examples/handlers prices_fastapi:app --port 8080
siding run … --handler http://localhost:8080/orders
"""

import json
import os
from pathlib import Path

from fastapi import FastAPI, HTTPException, Response
from pydantic import BaseModel

app = FastAPI()


class Order(BaseModel):
    """FastAPI answers 422 to a value that does not fit, which makes it a dead letter."""

    item: str
    qty: int


class Invoice(BaseModel):
    """The reply's body goes to Target."""

    item: str
    cents: int


@app.post("/orders", response_model=Invoice)
def invoice(order: Order | None = None) -> Invoice | Response:
    """Turn an order into an invoice, once its item has a price."""
    if order is None:
        # A tombstone has no body. A reply with none is done, with no output.
        return Response(status_code=204)
    prices = json.loads(Path(os.environ["PRICES"]).read_bytes())
    if order.item not in prices:
        raise HTTPException(409, f"no price for {order.item} yet", {"Siding-Error-Code": "no-price"})
    return Invoice(item=order.item, cents=prices[order.item] * order.qty)
