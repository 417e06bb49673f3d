"""Celery: results, a countdown, retries, priorities, remote control and events."""

import os
import queue
import sys
import threading
import time

from celery import Celery
from kombu import Exchange, Queue

NAME, IS_QUORUM = os.environ["NAME"], "QUORUM" in os.environ
URLS = [f"amqp://guest:guest@{address}//" for address in os.environ["BROKERS"].split(",")]
PATIENCE = 60

app = Celery(NAME, broker=URLS, backend="rpc://")
app.conf.task_default_queue = NAME
if IS_QUORUM:
    # With these, a countdown waits in the broker and not in the worker.
    kind = {"x-queue-type": "quorum"}
    app.conf.task_queues = [Queue(NAME, Exchange(NAME, "topic"), NAME, queue_arguments=kind)]
    app.conf.broker_transport_options = {"confirm_publish": True}
else:
    app.conf.task_queue_max_priority = 9


@app.task(name="double")
def double(number):
    return 2 * number


@app.task(name="clock")
def clock():
    return time.time()


@app.task(name="stubborn", bind=True)
def stubborn(task):
    if task.request.retries < 2:
        raise task.retry(countdown=1)
    return task.request.retries


def watch_events():
    events = queue.Queue()

    def capture():
        with app.connection() as connection:
            app.events.Receiver(connection, handlers={"*": events.put}).capture(wakeup=True)

    threading.Thread(target=capture, daemon=True).start()
    events.get(timeout=PATIENCE)
    return events


def call():
    assert double.delay(21).get(PATIENCE) == 42
    events, started = watch_events(), time.time()
    # More than the worker prefetches, so that it has to ask for more.
    later = [clock.apply_async(countdown=4) for _ in range(8)]
    at_once = clock.delay()
    assert at_once.get(PATIENCE) < started + 4 <= min(it.get(PATIENCE) for it in later) + 1
    assert stubborn.delay().get(PATIENCE) == 2
    while events.get(timeout=PATIENCE).get("uuid") != at_once.id:
        pass
    inspect = app.control.inspect([f"{NAME}@here"], timeout=PATIENCE)
    assert inspect.ping() == {f"{NAME}@here": {"ok": "pong"}}
    if not IS_QUORUM:
        app.control.cancel_consumer(NAME, reply=True, limit=1, timeout=PATIENCE)
        ranked = [clock.apply_async(priority=priority) for priority in (1, 5, 9)]
        app.control.add_consumer(NAME)
        times = [it.get(PATIENCE) for it in ranked]
        assert times == sorted(times, reverse=True)


if sys.argv[1] == "serve":
    from celery.signals import worker_ready

    worker_ready.connect(lambda **_: os.write(1, b"ready\n"), weak=False)
    app.worker_main(["--quiet", "worker", "--concurrency=1", "--events", f"--hostname={NAME}@here"])
else:
    call()
