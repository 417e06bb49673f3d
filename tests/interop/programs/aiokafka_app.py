"""aiokafka: admin, producing, a group of three that rebalances, and resuming at its commits."""

import asyncio
import os

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

NAME, WHERE = os.environ["NAME"], {"bootstrap_servers": os.environ["BROKERS"]}
got, members = [], []


async def join():
    consumer = AIOKafkaConsumer(NAME, group_id=NAME, auto_offset_reset="earliest", **WHERE)
    await consumer.start()
    members.append(consumer)


async def until(condition):
    while not condition():
        for member in members:
            parts = await member.getmany(timeout_ms=20)
            got.extend(int(it.value) for part in parts.values() for it in part)


async def main():
    admin = AIOKafkaAdminClient(**WHERE)
    await admin.start()
    await admin.create_topics([NewTopic(NAME, 6, 3)])
    assert NAME in await admin.list_topics()
    await asyncio.gather(join(), join(), join())
    async with AIOKafkaProducer(**WHERE) as producer:
        for count in (3, 2, 1, 0):
            await until(lambda n=count: all(len(it.assignment()) == 6 // n for it in members))
            for number in range(len(got), total := len(got) + 100):
                await producer.send_and_wait(NAME, b"%d" % number, key=b"%d" % number)
            if not members:
                await join()
            await until(lambda total=total: len(got) >= total)
            await members.pop().stop()
    assert sorted(got) == list(range(400))
    assert sum(it.offset for it in (await admin.list_consumer_group_offsets(NAME)).values()) == 400
    await admin.delete_topics([NAME])
    assert NAME not in await admin.list_topics()
    await admin.close()


asyncio.run(main())
