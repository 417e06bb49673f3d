"""The processes of Celery: workers at their defaults, and a caller that asks for confirms."""

import itertools
import logging
import ssl
import sys
import time
from typing import Any

from celery import Celery

from plant.soak.journal import Journal, Name, Settings, password

VHOST, USER, READER = "shop", "shop", "celery"
RATE = 20
# Every tenth job waits this long at a worker, unacknowledged, so that a backup finds some.
COUNTDOWN = 10


def application(settings: Settings, first: int) -> Any:
    nodes = settings.nodes()
    nodes = nodes[first:] + nodes[:first]
    app = Celery(broker=[f"amqps://{USER}:{password()}@{it.address}/{VHOST}" for it in nodes])
    app.conf.broker_use_ssl = {"ca_certs": settings.ca, "cert_reqs": ssl.CERT_REQUIRED}
    return app


def work(settings: Settings, number: int) -> None:
    app, journal = application(settings, number), Journal(settings, f"worker-{number}")

    def handle(task: Any, body: str) -> None:
        journal.got(READER, Name.of(body.encode()), task.request.delivery_info["redelivered"])

    app.task(name="handle", bind=True)(handle)
    app.worker_main(["worker", f"--hostname=worker-{number}@plant"])


def call(settings: Settings, number: int) -> None:
    app, journal = application(settings, number), Journal(settings, "caller")
    # Without confirms nothing is acknowledged, so nothing would be owed.
    app.conf.broker_transport_options = {"confirm_publish": True}
    while not settings.is_open():
        time.sleep(0.2)
    for count in itertools.count():
        if settings.is_closing():
            return
        name = Name("job:caller", count)
        countdown = None if count % 10 else COUNTDOWN
        while True:
            time.sleep(1 / RATE)
            journal.sent(name)
            try:
                # Celery's own retries would hide how often it was sent.
                app.send_task("handle", [name.body().decode()], countdown=countdown, retry=False)
                break
            except Exception as error:  # Celery passes on those of three libraries.
                logging.warning("%.3f cannot send %s: %r", time.monotonic(), name, error)
                time.sleep(1)
        journal.acknowledged(name)


if __name__ == "__main__":
    {"work": work, "call": call}[sys.argv[2]](Settings.given(), int(sys.argv[3]))
