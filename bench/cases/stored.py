"""Durable topics on three brokers, through `trefoil` and the Python library."""

import asyncio
import importlib
from collections.abc import Awaitable, Callable
from typing import Any

from . import native
from .flow import Pipes, Tally, per_block
from .run import Failure, Run, await_success, case

IN_FLIGHT = 100
# Longer than a broker holds a few new messages in memory.
HOLDING_SECONDS = 6


def write_lines(run: Run) -> None:
    writer = run.spawn("trefoil", "topics", "write", run.topic, "-b", run.address())
    pipes, each = Pipes(writer), per_block(run)
    block = (run.data + b"\n") * each
    for _ in range(run.count // each):
        pipes.sendall(block)
    pipes.input.close()
    await_success(writer)
    if not pipes.output.read().startswith(b"Wrote %d " % run.count):
        raise Failure("not every line was written")


def fill(run: Run) -> None:
    run.trefoil("topics", "create", run.topic)
    write_lines(run)


def read_with(run: Run, *arguments: str) -> None:
    with run.timed(run.count):
        reader = run.spawn("trefoil", *arguments, "-b", run.address(1))
        Tally([Pipes(reader)]).expect(run.count)


@case("messages", 50_000, 200)
def topics_write(run: Run) -> None:
    run.trefoil("topics", "create", run.topic)
    with run.timed(run.count):
        write_lines(run)


@case("messages", 50_000, 200)
def native_read(run: Run) -> None:
    fill(run)
    reader = native.connect(run, 1)
    with run.timed(run.count):
        reader.sendall(native.command(native.SUB_TOPICS, run.topic, native.FROM_OLDEST))
        Tally([reader]).expect(run.count)


@case("messages", 50_000, 200)
def topics_read(run: Run) -> None:
    fill(run)
    read_with(run, "topics", "read", run.topic)


@case("messages", 50_000, 200)
def topics_read_json(run: Run) -> None:
    fill(run)
    read_with(run, "topics", "read", run.topic, "--json")


@case("messages", 50_000, 200)
def groups_read(run: Run) -> None:
    fill(run)
    read_with(run, "groups", "read", run.topic, "billing")


def work_off(run: Run, *options: str) -> None:
    fill(run)
    run.trefoil("groups", "create", run.topic, "workers", "--queue")
    read_with(run, "groups", "read", run.topic, "workers", *options)


@case("messages", 2000, 200)
def queue_read(run: Run) -> None:
    work_off(run)


@case("messages", 20_000, 200)
def queue_read_ahead(run: Run) -> None:
    work_off(run, "--prefetch", "1000")


@case("messages", 20_000, 200, brokers=1)
def relay_durable(run: Run) -> None:
    far = run.second_network()
    fill(run)
    far.trefoil("topics", "create", run.topic)
    tally = Tally([native.subscriber(far)])
    with run.timed(run.count):
        run.spawn("trefoil", "relay", run.address(), far.address(), run.topic)
        tally.expect(run.count)


def with_library(run: Run, work: Callable[[Any], Awaitable[None]]) -> None:
    async def session() -> None:
        async with await importlib.import_module("trefoil").connect(run.address()) as client:
            await work(client)

    asyncio.run(session())


async def in_flight(numbers: range, call: Callable[[int], Awaitable[object]]) -> None:
    async def work(first: int) -> None:
        for number in numbers[first::IN_FLIGHT]:
            await call(number)

    await asyncio.gather(*map(work, range(IN_FLIGHT)))


async def fill_keys(run: Run, client: Any) -> None:
    await client.create_durable(run.topic, compact=True)
    producer, data = await client.producer(run.topic), run.data
    for number in range(run.count):
        await producer.send(data, key=f"key{number}")
    await producer.close()
    # The first lookup in a partition builds its index.
    await in_flight(range(IN_FLIGHT), lambda number: client.keys(run.topic).get(f"key{number}"))
    # Or else the fewer keys would be read from memory, and the more from files.
    await asyncio.sleep(HOLDING_SECONDS)


def with_keys(run: Run, call: Callable[[Any, str], Awaitable[object]]) -> None:
    async def work(client: Any) -> None:
        await fill_keys(run, client)
        keys, total = client.keys(run.topic), run.pick(3000, 500)
        with run.timed(total):
            await in_flight(range(total), lambda it: call(keys, f"key{it * 7919 % run.count}"))

    with_library(run, work)


@case("keys", 10_000, 100)
def kv_put(run: Run) -> None:
    data = run.data
    with_keys(run, lambda keys, key: keys.put(key, data))


@case("keys", 10_000, 100)
def kv_get(run: Run) -> None:
    data = run.data

    async def get(keys: Any, key: str) -> None:
        if (await keys.get(key)).data != data:
            raise Failure(f"{key} has another value")

    with_keys(run, get)


@case("keys", 10_000, 100)
def kv_watch(run: Run) -> None:
    with_library(run, lambda client: fill_keys(run, client))
    read_with(run, "kv", "watch", run.topic, "--limit", str(run.count))


@case("groups", 10, 10)
def many_groups(run: Run) -> None:
    """An operation is a delivery. Each group commits after every few messages."""

    async def work(client: Any) -> None:
        await client.create_durable(run.topic)
        producer, data = await client.producer(run.topic), run.data
        members = [await client.consumer(run.topic, f"group{it}") for it in range(run.count)]
        each, rounds = run.pick(10, 1), 1000 // run.count

        async def consume(member: Any) -> None:
            for _ in range(each):
                await member.receive()
            await member.commit()

        with run.timed(rounds * each * run.count):
            for _ in range(rounds):
                for _ in range(each):
                    await producer.send(data)
                await asyncio.gather(*map(consume, members))

    with_library(run, work)
