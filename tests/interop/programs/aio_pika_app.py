"""aio-pika's RPC pattern, whose failed calls come back through a headers exchange."""

import asyncio
import os
import sys

import aio_pika
import pytest
from aio_pika.patterns import RPC

NAME = os.environ["NAME"]


async def double(*, number):
    return 2 * number


async def main():
    address = os.environ["BROKERS"].split(",")[-1]
    async with await aio_pika.connect_robust(f"amqp://guest:guest@{address}/") as connection:
        rpc = await RPC.create(await connection.channel())
        if sys.argv[1] == "serve":
            await rpc.register(NAME, double, auto_delete=True)
            print("ready", flush=True)
            await asyncio.Future()
        for number in range(20):
            assert await rpc.call(NAME, {"number": number}) == 2 * number
        with pytest.raises(aio_pika.exceptions.MessageProcessError):
            await rpc.call(f"{NAME}-unknown")


asyncio.run(main())
