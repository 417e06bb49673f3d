/** What the shared scenarios leave out. BROKER names a broker, and the package is installed. */

import assert from "node:assert/strict";
import { randomBytes, randomUUID } from "node:crypto";
import { once } from "node:events";
import net from "node:net";
import { test } from "node:test";

import { connect } from "trefoil";

const { BROKER } = process.env;
const range = (length) => Array.from({ length }, (_, index) => index);

async function client(t, options, address = BROKER) {
  const made = await connect(address, options);
  t.after(() => made.close());
  return made;
}

async function next(source, type) {
  for (;;) {
    const event = await source.receive({ timeoutMs: 30_000 });
    assert.ok(event, `no ${type} came`);
    if (event.type === type) return event;
  }
}

async function server(t, serve) {
  const listener = net.createServer((socket) => serve(socket.on("error", () => {})));
  await once(listener.listen(0, "127.0.0.1"), "listening");
  t.after(() => listener.close());
  return `127.0.0.1:${listener.address().port}`;
}

/** Leads to the broker, a few bytes at a time if `piece` says so. */
async function proxy(t, piece = Infinity) {
  const [host, port] = BROKER.split(":");
  const sockets = [];
  const self = { isOpen: true, isMute: false };
  self.cut = () => sockets.splice(0).forEach((socket) => socket.destroy());
  self.address = await server(t, async (near) => {
    if (!self.isOpen) return near.destroy();
    const far = net.connect(port, host).on("error", () => {});
    sockets.push(near.setNoDelay(), far);
    near.pipe(far);
    try {
      for await (const bytes of far) {
        for (let start = 0; start < bytes.length && !self.isMute; start += piece) {
          near.write(bytes.subarray(start, start + piece));
          await new Promise(setImmediate);
        }
      }
    } catch {
      // It was cut.
    }
    near.end();
  });
  return self;
}

test("messages that are not read are skipped beyond the bound, and counted exactly", async (t) => {
  const [topic, own] = [randomUUID(), await client(t, { maxUnreadBytes: 100_000 })];
  await own.declare(topic);
  await own.subscribe(topic);
  await Promise.all(range(1000).map(() => own.publish(topic, new Uint8Array(1000))));
  let [received, missed] = [0, 0];
  while (received + missed < 1000) {
    const event = await own.receive({ timeoutMs: 30_000 });
    if (event.type === "message") received++;
    else missed += event.missed;
  }
  assert.ok(missed > 0);
  assert.equal(received + missed, 1000);
});

test("a subscriber that only reads late loses nothing", async (t) => {
  const [topic, sender] = [randomUUID(), await client(t)];
  const reader = await client(t, { maxUnreadBytes: 1_000_000 });
  await sender.declare(topic);
  await reader.subscribe(topic);
  await Promise.all(range(4000).map((n) => sender.publish(topic, `${n}`.padEnd(1000))));
  for (const n of range(4000)) assert.equal(Number((await reader.receive()).text()), n);
});

test("working off a backlog for longer than the timeout keeps the connection", async (t) => {
  const [topic, own] = [randomUUID(), await client(t, { timeoutMs: 2000, reconnect: false })];
  await own.declare(topic);
  await own.subscribe(topic);
  await Promise.all(range(150).map(() => own.publish(topic, "")));
  await own.topics(topic);
  for (let taken = 0; taken < 150; taken++) {
    await next(own, "message");
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20);
  }
  assert.equal((await own.topics(topic)).length, 1);
});

test("frames are put together from any pieces", async (t) => {
  const [topic, own] = [randomUUID(), await client(t, {}, (await proxy(t, 3)).address)];
  await own.subscribe(topic, { wait: true });
  await own.publish(topic, '{"é":1}', { undeclared: true, headers: { a: "b" } });
  const message = await next(own, "message");
  assert.deepEqual([message.json(), message.header("a")], [{ é: 1 }, "b"]);
});

test("a message's fields may come in any order, and unknown ones are ignored", async (t) => {
  const [shakehand, topic, data] = ["2200", "0a030a0174", "22026869"];
  const bodies = [
    shakehand,
    `1209${data}${topic}`,
    `70011209${topic}${data}`,
    `120b${topic}${data}4001`,
  ];
  const frames = bodies.map((hex) => (hex.length / 2).toString(16).padStart(8, "0") + hex);
  let far;
  const address = await server(t, (socket) => (far = socket.resume()).write(frames[0], "hex"));
  const own = await client(t, { reconnect: false }, address);
  far.end(frames.slice(1).join(""), "hex");
  for (let count = 1; count < bodies.length; count++) {
    const message = await own.receive();
    assert.deepEqual([message.topic, message.text()], ["t", "hi"]);
  }
});

test("a silent broker is left, and calls wait in order for the next connection", async (t) => {
  const [topic, way] = [randomUUID(), await proxy(t)];
  const own = await client(t, { timeoutMs: 2000, discover: false }, way.address);
  await own.declare(topic);
  await own.subscribe(topic);
  way.isMute = true;
  await assert.rejects(own.publish(topic, "unanswered"), { code: "INTERRUPTED" });
  assert.match((await next(own, "lost")).error.message, /silent/);
  way.isMute = false;
  await Promise.all(range(5).map((n) => own.publish(topic, `${n}`)));
  for (const n of range(5)) assert.equal((await next(own, "message")).text(), `${n}`);
});

test("with no broker, calls are bounded in size and in time", async (t) => {
  const way = await proxy(t);
  const options = { patienceMs: 200, maxPendingBytes: 2000, discover: false };
  const own = await client(t, options, way.address);
  way.isOpen = false;
  way.cut();
  await next(own, "lost");
  const held = own.publish("a/b", new Uint8Array(2000));
  await assert.rejects(own.publish("a/b", "more"), { code: "LIMIT_EXCEEDED" });
  await assert.rejects(held, { code: "DISCONNECTED" });
});

test("without reconnecting, a loss ends the events with its cause", async (t) => {
  const way = await proxy(t);
  const own = await client(t, { reconnect: false }, way.address);
  way.cut();
  await next(own, "lost");
  await assert.rejects(own.receive(), { code: "DISCONNECTED" });
  await assert.rejects(own.topics(), { code: "DISCONNECTED" });
});

test("closing ends the events, and refuses further calls", async () => {
  const own = await connect(BROKER);
  const waiting = own.receive();
  await own.close();
  assert.equal(await waiting, undefined);
  await assert.rejects(own.topics(), { code: "CLOSED" });
  await assert.rejects(own.producer("a/b"), { code: "CLOSED" });
});

test("mistakes are named", async (t) => {
  const stranger = await server(t, (socket) => socket.resume().end("HTTP/1.1 400 No\r\n\r\n"));
  await assert.rejects(connect(stranger), /does not speak Trefoil's protocol/);
  await assert.rejects(connect("localhost"), /HOST:PORT/);
  await assert.rejects(connect([]), TypeError);
  await assert.rejects(connect(BROKER, { timeoutMs: NaN }), /timeoutMs/);
  const own = await client(t);
  await assert.rejects(own.publish("a/b", { a: 1 }), /JSON.stringify/);
  await assert.rejects(own.subscribe(undefined), /topic/);
  await assert.rejects(own.consumer("a/b", {}), /group/);
});

test("a topic made with no id gets one, and an open one can be given up", async (t) => {
  const [topic, own] = [randomUUID(), await client(t)];
  const { id } = await own.create(undefined, { name: "heat" });
  assert.equal((await own.topics(id))[0].name, "heat");
  await own.declare(topic);
  await own.undeclare(topic);
  await assert.rejects(own.publish(topic, ""), { name: "TrefoilError" });
});

async function echo(t, options, address) {
  const [topic, own] = [randomUUID(), await client(t, options, address)];
  await own.declare(topic);
  await own.subscribe(topic);
  return [topic, own];
}

test("sends of every size arrive whole, and stay so while more is read", async (t) => {
  const [topic, own] = await echo(t);
  const sizes = [...range(400), 8192, 8193, 16_383, 16_384, 65_536, 300_000, 3_000_000, 1];
  const sent = sizes.map((size) => new Uint8Array(randomBytes(size)));
  for (const data of sent) own.send(topic, data);
  await own.flush();
  const events = [];
  for await (const event of own) if (events.push(event) === sent.length) break;
  await own.topics();
  assert.deepEqual(
    events.map(({ data }) => data),
    sent,
  );
  for (const { time, publisher } of events) {
    assert.ok(Math.abs(time - Date.now()) < 3_600_000);
    assert.equal(publisher, "javascript");
  }
});

test("sends keep their order among other calls, and their options and buffers", async (t) => {
  const [topic, own] = await echo(t);
  const [other, buffer, long] = [`${topic}/é`, Buffer.from("a"), "€".repeat(6000)];
  await own.subscribe(other, { wait: true });
  own.send(topic, buffer);
  buffer.write("b");
  const published = own.publish(topic, buffer);
  own.send(other, "é", { undeclared: true, key: "k", headers: { h: "v" } });
  assert.throws(() => own.send(topic, {}), TypeError);
  assert.throws(() => own.send(topic, new Uint8Array(17 << 20)), { code: "LIMIT_EXCEEDED" });
  own.send(topic, long, { key: "l" });
  await Promise.all([published, own.undeclare(topic), own.flush()]);
  for (const due of [
    [topic, "a", "", undefined],
    [topic, "b", "", undefined],
    [other, "é", "k", "v"],
    [topic, long, "l", undefined],
  ]) {
    const got = await next(own, "message");
    assert.deepEqual(
      [got.topic, got.text(), Buffer.from(got.key).toString(), got.header("h")],
      due,
    );
  }
});

test("refused sends are an event, and fail one flush", async (t) => {
  const [topic, own] = await echo(t);
  for (const id of [randomUUID(), topic, randomUUID()]) own.send(id, "hi");
  await assert.rejects(own.flush(), { code: "TOPIC_DOES_NOT_EXIST" });
  await own.flush();
  const events = [await own.receive(), await own.receive()];
  assert.deepEqual(events.map(({ type }) => type).sort(), ["message", "send-failed"]);
  assert.equal(events.find(({ count }) => count).count, 2);
});

test("closing delivers what was sent, and fails if it could not", async (t) => {
  const [[topic, reader], own] = [await echo(t), await connect(BROKER)];
  own.send(topic, "last", { undeclared: true });
  own.send(randomUUID(), "refused");
  await assert.rejects(own.close(), { code: "TOPIC_DOES_NOT_EXIST" });
  assert.throws(() => own.send(topic, ""), { code: "CLOSED" });
  assert.equal((await next(reader, "message")).text(), "last");
});

test("sends that a loss interrupts are reported and not repeated, and later ones wait", async (t) => {
  const way = await proxy(t);
  const [[topic, reader], own] = [await echo(t), await client(t, { discover: false }, way.address)];
  await own.declare(topic);
  way.isMute = true;
  own.send(topic, "in doubt");
  assert.equal((await next(reader, "message")).text(), "in doubt");
  way.cut();
  const { count, error } = await next(own, "send-failed");
  assert.deepEqual([count, error.code], [1, "INTERRUPTED"]);
  await assert.rejects(own.flush(), { code: "INTERRUPTED" });
  way.isMute = false;
  own.send(topic, "held");
  await own.flush();
  assert.equal((await next(reader, "message")).text(), "held");
});

test("with no broker, sends are bounded in size and in time", async (t) => {
  const way = await proxy(t);
  const options = { patienceMs: 200, maxPendingBytes: 100_000, discover: false };
  const own = await client(t, options, way.address);
  way.isOpen = false;
  way.cut();
  await next(own, "lost");
  own.send("a/b", new Uint8Array(100_000));
  assert.throws(() => own.send("a/b", "more"), { code: "LIMIT_EXCEEDED" });
  await assert.rejects(own.flush(), { code: "DISCONNECTED" });
});

test("a flush is answered behind unread messages", async (t) => {
  const [topic, own] = await echo(t, { maxUnreadBytes: 100_000 });
  for (let round = 0; round < 3; round++) {
    for (let sent = 0; sent < 1000; sent++) own.send(topic, new Uint8Array(1000));
    await own.flush();
  }
  let accounted = 0;
  while (accounted < 3000) accounted += (await own.receive({ timeoutMs: 30_000 })).missed ?? 1;
  assert.equal(accounted, 3000);
});

async function durable(own) {
  const { id } = await own.createDurable(randomUUID(), { partitions: 1 });
  return [id, await own.producer(id)];
}

test("a record that is refused fails alone", async (t) => {
  const [, producer] = await durable(await client(t));
  const sent = await Promise.allSettled([
    producer.send("a"),
    producer.send(new Uint8Array(16 * 1024 * 1024 + 1)),
    producer.send("b"),
    producer.send("", { key: new Uint8Array(63 * 1024) }),
    producer.send("c"),
  ]);
  const outcomes = sent.map(({ value, reason }) => value?.offset ?? reason.code);
  assert.deepEqual(outcomes, [0, "LIMIT_EXCEEDED", 1, "LIMIT_EXCEEDED", 2]);
});

test("credit for headers is given back in full", async (t) => {
  const own = await client(t, { maxUnreadBytes: 1024 });
  const [topic, producer] = await durable(own);
  const headers = range(20).map(() => ["é", ""]);
  await Promise.all(range(200).map(() => producer.send("", { headers })));
  const consumer = await own.consumer(topic, { group: "g" });
  for (const n of range(200)) assert.equal((await next(consumer, "record")).offset, n);
});

test("progress that was lost with the connection is reported, and read again", async (t) => {
  const way = await proxy(t);
  const own = await client(t, { discover: false }, way.address);
  const [topic, producer] = await durable(own);
  await producer.send("a");
  const consumer = await own.consumer(topic, { group: "g" });
  await next(consumer, "record");
  way.cut();
  assert.deepEqual(await consumer.commit(), { refused: [0] });
  await next(consumer, "rejoined");
  assert.equal((await next(consumer, "record")).text(), "a");
  assert.deepEqual(await consumer.commit(), { refused: [] });
});

test("a work queue retries, and a deleted topic ends its consumer", async (t) => {
  const own = await client(t);
  const [topic, producer] = await durable(own);
  await producer.send("old");
  const consumer = await own.consumer(topic, { group: "g", queue: {}, start: "latest" });
  await producer.send("job");
  await consumer.settle(await next(consumer, "record"), "retry");
  const again = await next(consumer, "record");
  assert.deepEqual([again.text(), again.tries], ["job", 2]);
  await consumer.settle(again);
  await own.delete(topic);
  await assert.rejects(next(consumer, "record"), { code: "TOPIC_DOES_NOT_EXIST" });
});

test("unusable security options are named", async () => {
  const pem = "-----BEGIN CERTIFICATE-----";
  for (const [options, message] of [
    [{ user: "ann" }, /go together/],
    [{ password: "secret" }, /go together/],
    [{ tls: { ca: pem } }, /true or false/],
    [{ tlsCa: "ca.pem" }, /not its path/],
    [{ tlsCa: "" }, /no certificate/],
    [{ tlsCa: pem, tls: false }, /tls is false/],
    [{ tlsCert: pem }, /go together/],
    [{ tlsCert: pem, tlsKey: "ada.key" }, /tlsKey has no private key/],
  ]) {
    await assert.rejects(connect(BROKER, options), { name: "TypeError", message });
  }
});

test("tls never leads to a plain WebSocket", async () => {
  await assert.rejects(connect(`ws://${BROKER}`, { tls: true }), /plaintext|no WebSocket:/);
});
