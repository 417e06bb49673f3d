"""Publishes and receives a live message, then a durable one: python tour.py HOST:PORT"""

import asyncio
import sys

import trefoil


async def main(address: str) -> None:
    async with await trefoil.connect(address, name="tour") as client:
        await client.subscribe("plant/+/heat")
        await client.declare("plant/a/heat")
        await client.publish("plant/a/heat", "21.5")
        async for event in client:
            if isinstance(event, trefoil.Message):
                print(event.topic, event.data.decode())
                break

        await client.create_durable("orders")
        producer = await client.producer("orders")
        await producer.publish("2 pumps", key="ada")

        consumer = await client.consumer("orders", group="billing")
        record = await consumer.receive()
        print(record.key.decode(), record.data.decode())
        await consumer.commit()


asyncio.run(main(sys.argv[1]))
