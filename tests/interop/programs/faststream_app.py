"""FastStream: a subscriber, and requests that are answered by direct reply-to."""

import asyncio
import os
import sys

from faststream.rabbit import RabbitBroker

NAME = os.environ["NAME"]
broker = RabbitBroker(f"amqp://guest:guest@{os.environ['BROKERS'].split(',')[-1]}/")


async def double(number: int) -> int:
    return 2 * number


async def main():
    if sys.argv[1] == "serve":
        broker.subscriber(NAME)(double)
        await broker.start()
        print("ready", flush=True)
        await asyncio.Future()
    async with broker:
        for number in range(20):
            answer = await broker.request(number, NAME)
            assert await answer.decode() == 2 * number


asyncio.run(main())
