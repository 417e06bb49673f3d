"""Dramatiq: messages at once, after a delay and after a retry. Its actors answer in files."""

import os
import sys
import tempfile
import threading
import time
from pathlib import Path

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker

URLS = [f"amqp://guest:guest@{address}/%2F" for address in os.environ["BROKERS"].split(",")]
broker = RabbitmqBroker(url=URLS)
dramatiq.set_broker(broker)


@dramatiq.actor(queue_name=os.environ["NAME"], min_backoff=100)
def touch(path, needed=None):
    if needed and not Path(needed).exists():
        Path(needed).touch()
        raise OSError("not yet")
    Path(path).touch()


if sys.argv[1] == "serve":
    dramatiq.Worker(broker).start()
    print("ready", flush=True)
    threading.Event().wait()
with tempfile.TemporaryDirectory() as folder:
    touch.send(f"{folder}/now")
    touch.send_with_options(args=(f"{folder}/later",), delay=500)
    touch.send(f"{folder}/retried", f"{folder}/failed")
    while sorted(os.listdir(folder)) != ["failed", "later", "now", "retried"]:
        time.sleep(0.05)
