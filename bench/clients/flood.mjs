// One run of `bench/libraries` in Node: flood.mjs WAY ADDRESS SIZE BATCH WARM_UP SECONDS.

import { setImmediate as nextTurn } from "node:timers/promises";

const TOPIC = "bench";
const [way, address] = process.argv.slice(2);
const [size, batch, warmUp, seconds] = process.argv.slice(4).map(Number);
const payloads = Array.from({ length: batch }, (_, number) => new Uint8Array(size).fill(number));
let received = 0;

function check(data) {
  if (data.length !== size || data[0] !== (received % batch) % 256)
    throw new Error(`message ${received} is lost or damaged`);
  received++;
}

async function flood(sendBatch, duration) {
  const [began, cpuBefore, first] = [performance.now(), process.cpuUsage(), received];
  let sent = first;
  while (performance.now() < began + duration * 1000) {
    await sendBatch();
    // At most two batches are unread, so that neither server drops any.
    while (received < sent) await nextTurn();
    sent += batch;
  }
  while (received < sent) await nextTurn();
  const { user, system } = process.cpuUsage(cpuBefore);
  const elapsed = (performance.now() - began) / 1000;
  return { messages: sent - first, seconds: elapsed, cpu_seconds: (user + system) / 1e6 };
}

async function withTrefoil() {
  const { connect } = await import("trefoil");
  const [writer, reader] = [await connect(address), await connect(address)];
  await writer.declare(TOPIC);
  await reader.subscribe(TOPIC);
  void (async () => {
    for await (const event of reader) check(event.data);
  })();
  const send = () => {
    for (const payload of payloads) writer.send(TOPIC, payload);
    return writer.flush();
  };
  const publish = () => Promise.all(payloads.map((payload) => writer.publish(TOPIC, payload)));
  return [{ send, publish }[way], writer, reader];
}

async function withNats() {
  const { connect } = await import("nats");
  const [writer, reader] = [
    await connect({ servers: address }),
    await connect({ servers: address }),
  ];
  reader.subscribe(TOPIC, { callback: (_, message) => check(message.data) });
  await reader.flush();
  const send = () => {
    for (const payload of payloads) writer.publish(TOPIC, payload);
    return writer.flush();
  };
  return [send, writer, reader];
}

const [sendBatch, ...clients] = await (way === "nats" ? withNats() : withTrefoil());
await flood(sendBatch, warmUp);
console.log(JSON.stringify(await flood(sendBatch, seconds)));
for (const client of clients) await client.close();
