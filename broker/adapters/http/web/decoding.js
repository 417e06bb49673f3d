// Reads what the broker itself has encoded: its headers, and the messages of `_metrics`.

import { delay, moment, plural } from "./format.js";

/** @import { Data } from "./shapes.js" */

/** @param {Data} data */
const bytesOf = (data) =>
  typeof data === "string" ? new TextEncoder().encode(data) : Uint8Array.from(data);

/** @param {Data | Uint8Array | number | undefined} data */
const textOf = (data) =>
  typeof data === "object" ? new TextDecoder().decode(Uint8Array.from(data)) : String(data ?? "");

/** Reads from the front of some bytes, and throws at their end. */
class Reader {
  /** @param {Uint8Array} rest */
  constructor(rest) {
    this.rest = rest;
  }

  /** @param {number} length */
  take(length) {
    if (length > this.rest.length) throw new RangeError("the data is cut short");
    const taken = this.rest.subarray(0, length);
    this.rest = this.rest.subarray(length);
    return taken;
  }

  /** @param {number} length Of a big-endian number. */
  number(length) {
    return this.take(length).reduce((sum, byte) => sum * 256 + byte, 0);
  }

  varint() {
    for (let [sum, weight] = [0, 1]; ; weight *= 128) {
      const byte = this.number(1);
      sum += (byte % 128) * weight;
      if (byte < 128) return sum;
    }
  }
}

/**
 * The fields of a protobuf message, by number. Ours have only varints, doubles and bytes.
 * @param {Uint8Array | number} message
 */
function protobuf(message) {
  if (typeof message === "number") throw new TypeError("a number is no message");
  /** @type {[number, Uint8Array | number][]} */
  const fields = [];
  for (const reader = new Reader(message); reader.rest.length;) {
    const tag = reader.varint();
    const [number, kind] = [tag >> 3, tag & 7];
    if (kind === 0) fields.push([number, reader.varint()]);
    else if (kind === 2) fields.push([number, reader.take(reader.varint())]);
    else if (kind === 1)
      fields.push([number, new DataView(reader.take(8).slice().buffer).getFloat64(0, true)]);
    else throw new TypeError("an unknown kind of field");
  }
  return fields;
}

/** @param {Data} data A message whose one field repeats. */
const repeated = (data) => protobuf(bytesOf(data)).map(([, each]) => new Map(protobuf(each)));

/** @param {Data} data */
function deaths(data) {
  const all = repeated(data).map((death) => {
    const [queue, why, times, seconds] = [1, 2, 3, 4].map((number) => textOf(death.get(number)));
    return `${why} in ${queue}, ${plural(Number(times), "time")}, first at ${time(Number(seconds) * 1000)}`;
  });
  return all.join("; ");
}

/** Each with its length, or with the length of its length if that is negative. */
const AMQP_PROPERTIES = Object.entries({
  "content type": -1,
  "content encoding": -1,
  headers: -4,
  "delivery mode": 1,
  priority: 1,
  "correlation id": -1,
  "reply to": -1,
  expiration: -1,
  "message id": -1,
  timestamp: 8,
  type: -1,
  "user id": -1,
  "app id": -1,
  "cluster id": -1,
});

/** @param {Data} data */
function amqpProperties(data) {
  const reader = new Reader(bytesOf(data));
  const flags = reader.number(2);
  const present = AMQP_PROPERTIES.filter((_, place) => flags & (0x8000 >> place));
  const all = present.map(([name, length]) => {
    const value = length < 0 ? reader.take(reader.number(-length)) : reader.number(length);
    // The table's values are the message's other headers.
    if (name === "headers") return "a table of headers";
    if (name === "delivery mode") return value === 2 ? "persistent" : "transient";
    return `${name} ${name === "timestamp" ? time(Number(value) * 1000) : textOf(value)}`;
  });
  return all.join(", ");
}

/** @param {Data} data */
function mqttMarks(data) {
  const [flags = "", ...parts] = textOf(data).split(",");
  if (!/^[0-2]/.test(flags)) throw new TypeError("no QoS");
  const expiry = parts.find((part) => part.startsWith("e"))?.slice(1);
  const facts = [
    `QoS ${flags[0]}`,
    flags.includes("r") && "retain",
    flags.includes("u") && "UTF-8",
    expiry && `expires at ${time(decimal(expiry))}`,
  ];
  return facts.filter(Boolean).join(", ");
}

/** @param {Data} data */
function decimal(data) {
  if (!/^\d{1,16}$/.test(textOf(data))) throw new TypeError("no number");
  return Number(textOf(data));
}

/** @param {number} unixMs */
const time = (unixMs) => moment(unixMs * 1e6);

/** @param {Data} data */
const millis = (data) => delay(decimal(data) / 1000);

/** @type {Map<string, [label: string, decode: (data: Data) => string]>} */
const HEADERS = new Map([
  [":mqtt", ["MQTT", mqttMarks]],
  [":amqp", ["AMQP", amqpProperties]],
  [":deaths", ["Dead-lettered", deaths]],
  [":delay", ["Delay", millis]],
  [":waited", ["Was delayed", millis]],
  [":due", ["Due", (data) => time(decimal(data))]],
  [":ttl", ["Time to live", millis]],
  [":priority", ["Priority", textOf]],
  [":cc", ["Also routed by", textOf]],
  [":topic", ["Copied from", textOf]],
  [":keyed-by", ["Earlier publisher", textOf]],
  [":retained", ["Retained", () => "yes"]],
  [":via", ["Relayed, with the marks", textOf]],
  [":hop", ["Hop body", textOf]],
  [":hop-via", ["Hop nodes passed", textOf]],
]);

/**
 * One of the broker's own headers in words. Any client can write those names, so a value may not fit.
 * @type {(name: string, value: Data | null) => [label: string, text: string] | null}
 */
export function ownHeader(name, value) {
  const [label, decode] = HEADERS.get(name) ?? [];
  try {
    return label && decode && value !== null ? [label, decode(value)] : null;
  } catch {
    return null;
  }
}

/**
 * A message of `_metrics` as JSON.
 * @param {Data} data
 */
export function metrics(data) {
  try {
    const all = repeated(data).map((metric) => [textOf(metric.get(1)), metric.get(2) ?? 0]);
    return JSON.stringify(Object.fromEntries(all));
  } catch {
    return null;
  }
}
