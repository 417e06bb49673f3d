/** Carries out the shared scenarios' requests, in Node or in a page. See tests/interop/sdk/README.md. */

import { connect } from "trefoil";

const HEX = Array.from({ length: 256 }, (_, byte) => byte.toString(16).padStart(2, "0"));
const toHex = (bytes) => Array.from(bytes, (byte) => HEX[byte]).join("");

function fromHex(text) {
  const bytes = new Uint8Array(text.length / 2);
  for (let index = 0; index < bytes.length; index++)
    bytes[index] = parseInt(text.substr(2 * index, 2), 16);
  return bytes;
}

function optionsOf({ key, headers, delay_ms }) {
  return {
    delayMs: delay_ms,
    key: fromHex(key ?? ""),
    headers: headers?.map(([name, value]) => [name, fromHex(value)]),
  };
}

function contentOf({ data, key, headers }) {
  return {
    data: toHex(data),
    key: toHex(key),
    headers: headers.map(([name, value]) => [name, toHex(value)]),
  };
}

function recordOf(record) {
  const { topic, partition, offset, isNull } = record;
  return { ...contentOf(record), topic, partition, offset, null: isNull };
}

function fieldsOf(event) {
  switch (event.type) {
    case "message":
      return {
        ...contentOf(event),
        topic: event.topic,
        publisher: event.publisher,
        timestamp_ms: +event.time,
      };
    case "notice": {
      const { kind, missed, endsSubscription, topic } = event;
      return {
        kind,
        missed,
        ends_subscription: endsSubscription,
        topic: topic.id,
        subscribers: topic.subscribers,
      };
    }
    default:
      return { broker: event.broker };
  }
}

const operations = {
  close: ({ client }) => client.close(),
  create: ({ client }, { topic }) => client.create(topic).then(() => {}),
  declare: ({ client }, { topic, watch }) =>
    client.declare(topic, { watchSubscribers: watch }).then(() => {}),
  delete: ({ client }, { topic }) => client.delete(topic),
  topics: async ({ client }) => ({ topics: await client.topics() }),
  subscribe: ({ client }, { topic, key, group }) =>
    client.subscribe(topic, { key: key === undefined ? undefined : fromHex(key), group }),
  unsubscribe: ({ client }, { topic }) => client.unsubscribe(topic),
  async publish({ client }, { topic, messages }) {
    await Promise.all(
      messages.map((message) => client.publish(topic, fromHex(message.data), optionsOf(message))),
    );
  },
  create_durable: ({ client }, { topic, partitions, compact, capture }) =>
    client
      .createDurable(topic, { partitions, compact, capture: capture && [capture] })
      .then(() => {}),
  async produce({ client, producers }, { topic, messages }) {
    if (!producers.has(topic)) producers.set(topic, await client.producer(topic));
    const sent = messages.map((message) =>
      producers.get(topic).send(fromHex(message.data), optionsOf(message)),
    );
    return {
      positions: (await Promise.all(sent)).map(({ partition, offset }) => [partition, offset]),
    };
  },
  async join({ client, consumers }, { topic, group, consumer }) {
    consumers.set(consumer, await client.consumer(topic, { group }));
  },
  async take({ consumers }, { consumer, max, wait_ms: timeoutMs }) {
    const records = [];
    for (
      let event;
      records.length < max && (event = await consumers.get(consumer).receive({ timeoutMs }));
    ) {
      if (event.type === "record") records.push(recordOf(event));
    }
    return { records };
  },
  put_key: ({ client }, { topic, key, data, if_offset: ifOffset, if_absent: ifAbsent }) =>
    data === undefined
      ? client.keys(topic).delete(fromHex(key), { ifOffset })
      : client.keys(topic).put(fromHex(key), fromHex(data), { ifOffset, ifAbsent }),
  async get_key({ client }, { topic, key }) {
    const record = await client.keys(topic).get(fromHex(key));
    return { records: record ? [recordOf(record)] : [] };
  },
  async watch({ client, consumers }, { topic, consumer }) {
    consumers.set(consumer, await client.keys(topic).watch());
  },
  commit: ({ consumers }, { consumer }) => consumers.get(consumer).commit(),
  leave: ({ consumers }, { consumer }) => consumers.get(consumer).close(),
};

const failure = (error) => ({ code: error.code ?? error.name, text: error.message });

/** Gives the function that takes each line of input. `trust` turns a PEM file into options. */
export function driver(writeLine, { trust, identify, inspect }) {
  const sessions = new Map();
  const write = (object) => writeLine(JSON.stringify(object));

  async function forward(label, client) {
    try {
      for await (const event of client)
        write({ client: label, event: event.type, ...fieldsOf(event) });
    } catch (error) {
      write({ client: label, event: "ended", ...failure(error) });
    }
  }

  async function perform(request) {
    if (request.op === "describe") return { text: inspect(sessions.get(request.client)) };
    if (request.op !== "connect")
      return operations[request.op](sessions.get(request.client), request);
    const { addresses, name, tls, tls_ca: file, user, password } = request;
    const client = await connect(addresses, {
      name,
      tls,
      user,
      password,
      allowPlaintextPassword: request.allow_plaintext_password,
      ...(file && trust(file)),
      ...(request.tls_cert && identify(request.tls_cert, request.tls_key)),
    });
    sessions.set(request.client, { client, producers: new Map(), consumers: new Map() });
    void forward(request.client, client);
  }

  return async (line) => {
    try {
      write({ ok: (await perform(JSON.parse(line))) ?? {} });
    } catch (error) {
      write({ error: failure(error) });
    }
  };
}
