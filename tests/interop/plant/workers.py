"""A pool of AMQP workers, which take the sensors' readings from a durable queue."""

import collections
import contextlib
import itertools
import time

from pika.exceptions import AMQPError

from amqp_client import Channel
from plant import sensors
from plant.shift import RETRY

QUEUE = "readings"


class Workers:
    def __init__(self, shift, count):
        self.shift = shift
        rights = [sensors.PATTERN, f"$queue/{QUEUE}"]
        self.login = shift.secured.add_user("worker", subscribe=rights)
        self.handled = [collections.Counter() for _ in range(count)]
        with contextlib.closing(Channel(shift.secured.nodes[0], login=self.login)) as channel:
            channel.queue_declare(QUEUE, durable=True)
            channel.queue_bind(QUEUE, "amq.topic", "plant.sensors.#")

    def start(self):
        for number in range(len(self.handled)):
            self.shift.start(self._work, number)

    def readings(self):
        """How often each was handled."""
        return sum((handled.copy() for handled in self.handled), collections.Counter())

    def _work(self, number):
        for node in itertools.cycle(self.shift.nodes_from(number)):
            with contextlib.suppress(AMQPError, OSError):
                self._consume(node, self.handled[number])
            if self.shift.closed.is_set():
                return
            time.sleep(RETRY)

    def _consume(self, node, handled):
        with contextlib.closing(Channel(node, confirms=False, login=self.login)) as channel:
            channel.basic_qos(prefetch_count=100)
            for method, _, body in channel.consume(QUEUE, inactivity_timeout=RETRY):
                if method:
                    handled[method.routing_key.replace(".", "/"), int(body)] += 1
                    channel.basic_ack(method.delivery_tag)
                if self.shift.closed.is_set():
                    return
