"""Runs the shared scenarios' requests on the `asyncio` or the `blocking` client."""

import asyncio
import concurrent.futures
import contextlib
import inspect
import json
import ssl
import sys
import threading

import trefoil
import trefoil.blocking

BLOCKING = sys.argv[1] == "blocking"
printing = threading.Lock()
clients, producers, consumers, listeners = {}, {}, {}, set()


def write(line):
    with printing:
        print(json.dumps(line), flush=True)


async def done(result):
    """Lets one piece of code call either client."""
    if isinstance(result, concurrent.futures.Future):
        return result.result()
    return await result if inspect.isawaitable(result) else result


def decode(message):
    return {
        "data": bytes.fromhex(message["data"]),
        "key": bytes.fromhex(message.get("key", "")),
        "headers": [(name, bytes.fromhex(value)) for name, value in message.get("headers", [])],
    } | ({"delay": message["delay_ms"] / 1000} if "delay_ms" in message else {})


def encode(message):
    headers = [[name, value.hex()] for name, value in message.headers]
    return {"data": message.data.hex(), "key": message.key.hex(), "headers": headers}


def encode_record(record):
    place = {"topic": record.topic, "partition": record.partition, "offset": record.offset}
    return {**place, "null": record.is_null, **encode(record)}


def report(client, event):
    match event:
        case trefoil.Message():
            line = {"event": "message", "topic": event.topic, "publisher": event.publisher}
            line |= {"timestamp_ms": event.timestamp_ns / 1e6, **encode(event)}
        case trefoil.Notice():
            fields = "topic", "missed", "ends_subscription", "subscribers"
            line = {"event": "notice", "kind": event.kind.name}
            line |= {field: getattr(event, field) for field in fields}
        case trefoil.ConnectionLost():
            line = {"event": "lost"}
        case trefoil.ConnectionRestored():
            line = {"event": "restored", "broker": event.broker}
        case _:
            line = {"event": repr(event)}
    write({"client": client, **line})


def failure(error):
    refused = isinstance(error, trefoil.RefusedError)
    return {"code": error.code.name if refused else None, "text": str(error)}


@contextlib.contextmanager
def reporting_the_end(label):
    try:
        yield
    except trefoil.Error as error:
        write({"client": label, "event": "ended", **failure(error)})


def describe(client):
    session = (client._inner if BLOCKING else client)._session
    return f"{client!r} {vars(client)} {vars(session)}"


def listen_blocking(label, client):
    with reporting_the_end(label):
        for event in client:
            report(label, event)


async def listen(label, client):
    with reporting_the_end(label):
        async for event in client:
            report(label, event)


async def connect(label, addresses, tls_cert=None, tls_key=None, **options):
    if tls_cert:
        options["tls"] = ssl.create_default_context(cafile=options.pop("tls_ca", None))
        options["tls"].load_cert_chain(tls_cert, tls_key)
    if BLOCKING:
        client = trefoil.blocking.connect(*addresses, **options)
        threading.Thread(target=listen_blocking, args=(label, client), daemon=True).start()
    else:
        client = await trefoil.connect(*addresses, **options)
        listeners.add(asyncio.create_task(listen(label, client)))
    clients[label] = client


async def produce(client, topic, messages):
    if (client, topic) not in producers:
        producers[client, topic] = await done(client.producer(topic))
    receipts = []
    for message in messages:
        sending = producers[client, topic].send(**decode(message))
        receipts.append(sending if BLOCKING else await sending)
    return {"positions": [await done(receipt) for receipt in receipts]}


async def take(consumer, most, wait_ms):
    records = []
    with contextlib.suppress(TimeoutError):
        while len(records) < most:
            records.append(encode_record(await done(consumer.receive(wait_ms / 1000))))
    return {"records": records}


async def serve(request):
    op, label = request.pop("op"), request.pop("client")
    client, consumer = clients.get(label), consumers.get(request.get("consumer"))
    if "key" in request:
        request["key"] = bytes.fromhex(request["key"])
    match op:
        case "connect":
            await connect(label, **request)
        case "describe":
            return {"text": describe(client)}
        case "topics":
            fields = "id", "publisher", "subscribers"
            topics = await done(client.topics())
            return {"topics": [{f: getattr(topic, f) for f in fields} for topic in topics]}
        case "publish":
            *first, last = map(decode, request["messages"])
            for message in first:
                await done(client.send(request["topic"], **message))
            await done(client.publish(request["topic"], **last))
            await done(client.flush())
        case "produce":
            return await produce(client, **request)
        case "join":
            joining = client.consumer(request["topic"], request["group"])
            consumers[request["consumer"]] = await done(joining)
        case "take":
            return await take(consumer, request["max"], request["wait_ms"])
        case "put_key":
            keys, key = client.keys(request.pop("topic")), request.pop("key")
            if "data" in request:
                writing = keys.put(key, bytes.fromhex(request.pop("data")), **request)
            else:
                writing = keys.delete(key, **request)
            return {"offset": (await done(writing)).offset}
        case "get_key":
            record = await done(client.keys(request["topic"]).get(request["key"]))
            return {"records": [encode_record(record)] if record else []}
        case "watch":
            consumers[request["consumer"]] = await done(client.keys(request["topic"]).watch())
        case "commit":
            if not await done(consumer.commit()):
                raise trefoil.Error("not all was committed")
        case "leave":
            await done(consumer.close())
        case _:
            await done(getattr(client, op)(**request))
    return {}


async def main():
    while line := await asyncio.to_thread(sys.stdin.readline):
        try:
            write({"ok": await serve(json.loads(line))})
        except (trefoil.Error, ValueError) as error:
            write({"error": failure(error)})


asyncio.run(main())
