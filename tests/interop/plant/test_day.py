"""A plant's day on three secured brokers, which are killed and restarted in turn.

PLANT_MINUTES sets its length. Run it with `-s` to see the gauges and the accounts.
"""

import os
import resource
import time

import pytest
from playwright.sync_api import expect

import secured_cluster
from cluster import eventually
from plant.consoles import NOTES, Consoles
from plant.gauges import Gauges
from plant.orders import Orders
from plant.sensors import PATTERN, Sensors
from plant.shift import Shift
from plant.workers import Workers

SECONDS = 60 * float(os.environ.get("PLANT_MINUTES", "1"))
KILLS = 3 if SECONDS < 300 else 9
PERIOD = SECONDS / (KILLS + 1)
SENSORS = 1000


@pytest.fixture
def shift(stack):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 4 * SENSORS), most))
    started = Shift(stack.enter_context(secured_cluster.start()))
    stack.callback(started.close)
    return started


def watch(page, login):
    """A restarted broker knows no session, so the operator may have to log in again."""
    expect(page.state.filter(has_text="Live").or_(page.button("Log in"))).to_be_visible()
    if page.button("Log in").is_visible():
        page.log_in(login)
    page.watch("watch", pattern=PATTERN)
    expect(page.bodies.first).to_be_visible()


@pytest.mark.timeout(SECONDS + 300)
def test_every_message_is_delivered_or_reported_missed(shift, stack, web):
    secured = shift.secured
    workers, consoles = Workers(shift, 4), Consoles(shift, stack)
    orders, sensors = Orders(shift, 2), Sensors(shift, SENSORS)
    for part in (workers, consoles, orders, sensors):
        part.start()
    page = web(secured.nodes[0]).show("watch", pattern=PATTERN)
    gauges = Gauges(secured)

    for turn in range(KILLS + 1):
        watch(page, consoles.login)
        sensors.await_all()
        time.sleep(max(0, gauges.started + (turn + 1) * PERIOD - time.monotonic()))
        gauges.show()
        if turn < KILLS:
            node = secured.nodes[turn % 3]
            node.kill()
            time.sleep(PERIOD / 4)
            secured.launch(node)
            secured.await_links()

    shift.closing.set()
    for writer in (sensors, orders, consoles):
        eventually(lambda writer=writer: not writer.thread.is_alive(), "the writers to finish")
    readings = sensors.acknowledged()
    lasts = {topic: count - 1 for topic, count in sensors.counts.items()}
    lasts[NOTES] = consoles.accepted_notes[-1]
    eventually(lambda: readings <= workers.readings().keys(), "the workers to get every reading")
    eventually(lambda: orders.read == orders.acknowledged, "the group to read every order")
    eventually(lambda: all(map(consoles.has_read, lasts, lasts.values())), "the last messages")
    gauges.show()
    print(f"{len(readings)} readings; {workers.readings().total() - len(readings)} handled again")
    print(f"{len(orders.read)} orders; {orders.repeats} read again")
    print(f"the console: {consoles.delivered} delivered, {consoles.reported} reported missed")
    accepted = readings | {(NOTES, number) for number in consoles.accepted_notes}
    assert accepted.isdisjoint(consoles.unreported)
