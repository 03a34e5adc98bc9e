"""Bulk upserts into SQLite: a child process that takes batches.

siding run … --no-target --batch-size 500 --exec "python3 examples/handlers/upserts.py stock.db"

Each value is like {"qty": 3}, and a null one deletes its key's row. An upsert does no harm when it
is repeated after a crash, so this needs no idempotency key.
"""

import json
import sqlite3
import sys
from typing import Any

SCHEMA = "CREATE TABLE IF NOT EXISTS stock (item TEXT PRIMARY KEY NOT NULL, qty INTEGER NOT NULL CHECK (qty >= 0))"
UPSERT = "INSERT INTO stock VALUES (?, ?) ON CONFLICT (item) DO UPDATE SET qty = excluded.qty"


def apply(database: sqlite3.Connection, event: dict[str, Any]) -> dict[str, str]:
    """Write one event, within its batch's transaction."""
    try:
        if event["value"] is None:
            database.execute("DELETE FROM stock WHERE item = ?", [event["key"]])
        else:
            database.execute(UPSERT, [event["key"], json.loads(event["value"])["qty"]])
    except (KeyError, TypeError, ValueError, OverflowError, sqlite3.IntegrityError, sqlite3.ProgrammingError) as error:
        return {"outcome": "reject", "code": "bad-row", "reason": repr(error)}
    return {"outcome": "ok"}


def main() -> None:
    """Answer each batch once its one transaction is committed."""
    database = sqlite3.connect(sys.argv[1])
    database.execute(SCHEMA)
    for line in sys.stdin:
        events = json.loads(line)
        try:
            with database:
                replies = [{"id": event["id"], **apply(database, event)} for event in events]
        except sqlite3.OperationalError as error:
            down = {"outcome": "unavailable", "code": "database", "reason": repr(error)}
            replies = [{"id": event["id"], **down} for event in events]
        print(json.dumps(replies), flush=True)


if __name__ == "__main__":
    main()
