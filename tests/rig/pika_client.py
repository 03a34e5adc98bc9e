"""Runs one command against RabbitMQ, and prints the result. Usage: pika_client.py URL COMMAND_FILE."""

import json
import sys
import time
from pathlib import Path

import pika


def raw(value):
    """A string that begins with `raw:` stands for the Latin-1 bytes of the rest."""
    if isinstance(value, dict):
        return {raw(name): raw(inner) for name, inner in value.items()}
    return value[4:].encode("latin-1") if isinstance(value, str) and value.startswith("raw:") else value


def plain(value):
    """The other way round."""
    if isinstance(value, dict):
        return {plain(name): plain(inner) for name, inner in value.items()}
    return "raw:" + value.decode("latin-1") if isinstance(value, bytes) else value


command = json.loads(Path(sys.argv[2]).read_text())
connection = pika.BlockingConnection(pika.URLParameters(sys.argv[1]))
channel = connection.channel()
queue = command["queue"]


def declare():
    channel.queue_declare(queue, durable=True, arguments=command.get("arguments", {"x-queue-type": "quorum"}))


def delete():
    channel.queue_delete(queue)


def length():
    """A quorum queue that takes 250 ms to answer is given as empty, so only a quicker answer counts."""
    while True:
        began = time.monotonic()
        try:
            count = channel.queue_declare(queue, passive=True).method.message_count
        except pika.exceptions.ChannelClosedByBroker as error:
            return error.reply_text
        if count or time.monotonic() - began < 0.25:
            return count


def publish():
    properties = pika.BasicProperties(**{"delivery_mode": 2, **raw(command.get("properties", {}))})
    exchange, routing_key = "", queue
    if "routing_key" in command:
        exchange, routing_key = f"{queue}.x", raw(command["routing_key"])
        channel.exchange_declare(exchange, "fanout", durable=True)
        channel.queue_bind(queue, exchange)
    for index, body in enumerate(command["bodies"]):
        # Only the last is confirmed. A queue confirms in order, so that is enough.
        if index == len(command["bodies"]) - 1:
            channel.confirm_delivery()
        channel.basic_publish(exchange, routing_key, body, properties, mandatory=True)


def take():
    messages, bodies = [], set()
    channel.basic_qos(prefetch_count=500)
    for method, properties, body in channel.consume(queue, inactivity_timeout=60):
        if method is None:
            sys.exit(f"{queue} had only {len(bodies)} of {command['count']} bodies")
        channel.basic_ack(method.delivery_tag)
        given = {name: value for name, value in vars(properties).items() if value}
        messages.append({"body": body.decode(), **plain(given)})
        bodies.add(body)
        if len(bodies) == command["count"]:
            break
    return messages


print(json.dumps(globals()[command["do"]](), default=str))
connection.close()
