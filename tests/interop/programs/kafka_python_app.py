"""kafka-python: admin, producing, a group of three that rebalances, and resuming at its commits."""

import os
import threading
import time

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.admin import NewTopic

NAME, BROKER = os.environ["NAME"], os.environ["BROKERS"]
admin, producer = (
    KafkaAdminClient(bootstrap_servers=BROKER),
    KafkaProducer(bootstrap_servers=BROKER),
)
got, shares = [], {}


def member(stop):
    consumer = KafkaConsumer(
        NAME, bootstrap_servers=BROKER, group_id=NAME, auto_offset_reset="earliest"
    )
    while not stop.is_set():
        got.extend(int(it.value) for part in consumer.poll(100).values() for it in part)
        shares[stop] = len(consumer.assignment())
    consumer.close()
    del shares[stop]


def start():
    stop = threading.Event()
    threading.Thread(target=member, args=[stop], daemon=True).start()
    return stop


def until(condition):
    while not condition():
        time.sleep(0.05)


def send(numbers):
    for sent in [producer.send(NAME, b"%d" % it, key=b"%d" % it) for it in numbers]:
        sent.get()


admin.create_topics([NewTopic(NAME, 6, 3)])
assert NAME in admin.list_topics()
stops = [start() for _ in range(3)]
for count in (3, 2, 1):
    until(lambda count=count: list(shares.values()) == [6 // count] * count)
    send(range(len(got), total := len(got) + 100))
    until(lambda total=total: len(got) >= total)
    stops.pop().set()
until(lambda: not shares)
send(range(300, 400))
last = start()
until(lambda: len(got) >= 400)
last.set()
until(lambda: not shares)
assert sorted(got) == list(range(400))
admin.delete_topics([NAME])
assert NAME not in admin.list_topics()
producer.close()
admin.close()
