// The seven usual patterns of AMQP applications, with amqplib. INTEROP_BROKERS lists three brokers.
const assert = require("node:assert/strict");
const { randomUUID } = require("node:crypto");
const { EventEmitter, on } = require("node:events");
const { test } = require("node:test");
const amqplib = require("amqplib");

const [a, b, c] = process.env.INTEROP_BROKERS.split(",");
const timeout = 1000 * (process.env.INTEROP_PATIENCE ?? 30);

/** A test whose body gets a fresh name, and a function that opens a channel at a broker. */
function scenario(title, body) {
  test(title, { timeout }, (t) =>
    body(randomUUID(), async (broker, { confirms = false } = {}) => {
      const connection = await amqplib.connect(`amqp://${broker}`);
      t.after(() => connection.close());
      return confirms ? connection.createConfirmChannel() : connection.createChannel();
    }),
  );
}

/** Returns a function that waits for the next delivery. */
async function consume(channel, queue, options = { noAck: true }) {
  const emitter = new EventEmitter();
  const deliveries = on(emitter, "delivery");
  await channel.consume(queue, (message) => emitter.emit("delivery", message), options);
  return async () => (await deliveries.next()).value[0];
}

async function tap(channel, exchange, keys) {
  const { queue } = await channel.assertQueue("", { exclusive: true });
  for (const key of keys) await channel.bindQueue(queue, exchange, key);
  return consume(channel, queue);
}

async function expectBodies(next, bodies) {
  for (const body of bodies) assert.equal(String((await next()).content), body);
}

function publishKeys(channel, exchange, keys) {
  for (const key of keys) channel.publish(exchange, key, Buffer.from(key));
}

scenario("hello", async (name, open) => {
  const sender = await open(a);
  await sender.assertQueue(name, { durable: false });
  sender.sendToQueue(name, Buffer.from("hello"));
  const receiver = await open(b);
  await receiver.assertQueue(name, { durable: false });
  await expectBodies(await consume(receiver, name), ["hello"]);
});

scenario("work queue", async (name, open) => {
  const [boss, slow, quick] = [await open(a), await open(b), await open(c)];
  for (const channel of [boss, slow, quick]) {
    await channel.assertQueue(name, { durable: true, arguments: { "x-queue-type": "quorum" } });
    await channel.prefetch(1);
  }
  for (const task of "0123") boss.sendToQueue(name, Buffer.from(task), { persistent: true });
  await expectBodies(await consume(slow, name, { noAck: false }), ["0"]);
  const next = await consume(quick, name, { noAck: false });
  for (const task of "123") {
    const message = await next();
    assert.deepEqual([String(message.content), message.fields.redelivered], [task, false]);
    quick.ack(message);
  }
  await slow.close();
  const again = await next();
  assert.deepEqual([String(again.content), again.fields.redelivered], ["0", true]);
});

scenario("fan-out", async (name, open) => {
  const source = await open(a);
  await source.assertExchange(name, "fanout", { durable: false });
  const taps = [await tap(await open(b), name, [""]), await tap(await open(c), name, [""])];
  publishKeys(source, name, ["one", "two"]);
  for (const next of taps) await expectBodies(next, ["one", "two"]);
});

scenario("routing", async (name, open) => {
  const source = await open(a);
  await source.assertExchange(name, "direct", { durable: false });
  const alarms = await tap(await open(b), name, ["error"]);
  const journal = await tap(await open(c), name, ["info", "error"]);
  publishKeys(source, name, ["debug", "info", "error"]);
  await expectBodies(alarms, ["error"]);
  await expectBodies(journal, ["info", "error"]);
});

scenario("topics", async (name, open) => {
  const source = await open(a);
  await source.assertExchange(name, "topic", { durable: false });
  const paid = await tap(await open(b), name, ["*.paid"]);
  const europe = await tap(await open(c), name, ["eu.#", "#.card.#"]);
  publishKeys(source, name, ["us", "eu", "eu.card.paid", "us.paid", "eu.paid"]);
  await expectBodies(paid, ["us.paid", "eu.paid"]);
  await expectBodies(europe, ["eu", "eu.card.paid", "eu.paid"]);
});

scenario("RPC", async (name, open) => {
  const server = await open(b);
  await server.assertQueue(name, { durable: false });
  await server.prefetch(1);
  await server.consume(name, (request) => {
    const { replyTo, correlationId } = request.properties;
    server.sendToQueue(replyTo, Buffer.from(`${Number(request.content) ** 2}`), { correlationId });
    server.ack(request);
  });
  const client = await open(a);
  const { queue: replyTo } = await client.assertQueue("", { exclusive: true });
  const next = await consume(client, replyTo);
  for (const number of [2, 3, 4]) {
    const correlationId = randomUUID();
    client.sendToQueue(name, Buffer.from(`${number}`), { replyTo, correlationId });
    const { content, properties } = await next();
    assert.deepEqual([Number(content), properties.correlationId], [number ** 2, correlationId]);
  }
});

scenario("confirms, with many in flight", async (name, open) => {
  const sender = await open(a, { confirms: true });
  await sender.assertQueue(name, { durable: true });
  const bodies = Array.from({ length: 1000 }, (_, number) => `${number}`);
  for (const body of bodies) sender.sendToQueue(name, Buffer.from(body), { persistent: true });
  await sender.waitForConfirms();
  const receiver = await open(b);
  assert.equal((await receiver.checkQueue(name)).messageCount, bodies.length);
  await expectBodies(await consume(receiver, name), bodies);
});

scenario("the field types that pika does not write", async (name, open) => {
  const fields = { byte: -7, short: -300, int: 70_000, long: 2 ** 40, float: 1.5, double: 0.1 };
  const typed = Object.entries(fields).map(([type, value]) => [type, { "!": type, value }]);
  const next = await tap(await open(b), "amq.direct", [name]);
  const sender = await open(a);
  sender.publish("amq.direct", name, Buffer.alloc(0), { headers: Object.fromEntries(typed) });
  assert.deepEqual({ ...(await next()).properties.headers }, fields);
});
