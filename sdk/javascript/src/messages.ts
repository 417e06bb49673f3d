/** Messages, topics and events as the program sees them. */

import { create, toBinary } from "@bufbuild/protobuf";

import type { TrefoilError } from "./errors.js";
import * as bus from "./generated/bus_pb.js";

/** Text is sent as UTF-8. */
export type Bytes = string | Uint8Array;

export interface MessageOptions {
  key?: Bytes;
  /** As pairs, a name may repeat. */
  headers?: Readonly<Record<string, Bytes>> | Iterable<readonly [string, Bytes]>;
  /** Work queues hold it back for so many milliseconds from when it is stored. */
  delayMs?: number;
}

export interface Topic {
  readonly id: string;
  readonly name: string;
  /** The owner's name; empty for an open topic. */
  readonly publisher: string;
  /** Subscriptions in the whole network. */
  readonly subscribers: number;
  readonly storage: "live" | "memory" | "durable";
}

export interface Position {
  readonly partition: number;
  readonly offset: number;
}

export interface Notice {
  readonly type: "notice";
  readonly kind: Exclude<keyof typeof bus.Notice_Kind, "KIND_UNKNOWN">;
  readonly topic: Topic;
  /** For `MISSED`: how many messages; 0 if that cannot be known. */
  readonly missed: number;
  readonly endsSubscription: boolean;
  /** The client subscribes again if the topic is back within a minute. */
  readonly mayReturn: boolean;
}

/** Later releases may add types. */
export type ClientEvent =
  | Message
  | Notice
  /** The connection broke. What is published until `restored` is missed. */
  | { readonly type: "lost"; readonly error: TrefoilError }
  /** Topics and subscriptions are in force again, but for those that an event has named. */
  | { readonly type: "restored"; readonly broker: string }
  /** A topic that had gone is back, and subscribed to again. */
  | { readonly type: "resubscribed"; readonly topic: Topic }
  /** So many messages of `send` were refused, or may be lost. `error` is that of the first. */
  | { readonly type: "send-failed"; readonly count: number; readonly error: TrefoilError }
  /** A topic or a subscription could not be had again, and is given up. */
  | {
      readonly type: "topic-lost" | "subscription-lost";
      readonly topic: Topic;
      readonly error: TrefoilError;
    };

/** The header that marks a null. */
const NULL = ":null";
const NO_HEADERS = Object.freeze([]);

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** What live messages and stored records have in common. */
export abstract class Content {
  readonly data: Uint8Array;
  /** Empty for none. */
  readonly key: Uint8Array;
  readonly headers: readonly (readonly [string, Uint8Array])[];
  readonly publisher: string;
  /** When the publisher's broker took it, in Unix nanoseconds. */
  readonly timestampNs: bigint;

  /** @internal */
  constructor(
    readonly topic: string,
    wire: Pick<bus.SubData, "data" | "key" | "publisher" | "timestamp">,
    headers: Content["headers"] = NO_HEADERS,
  ) {
    this.data = wire.data;
    this.key = wire.key;
    this.headers = headers;
    this.publisher = wire.publisher;
    this.timestampNs = wire.timestamp;
  }

  get time(): Date {
    return new Date(Number(this.timestampNs / 1_000_000n));
  }

  /** Whether the data is null and not merely empty, as that of a deleted key is. */
  get isNull(): boolean {
    return this.data.length === 0 && this.header(NULL) !== undefined;
  }

  /** The data as UTF-8. */
  text(): string {
    return decoder.decode(this.data);
  }

  json(): unknown {
    return JSON.parse(this.text());
  }

  /** The first header of this name, as UTF-8. */
  header(name: string): string | undefined {
    const found = this.headers.find((header) => header[0] === name);
    return found && decoder.decode(found[1]);
  }
}

export class Message extends Content {
  readonly type = "message";
}

export function toHeaders(wire: bus.Headers | undefined): Content["headers"] | undefined {
  return wire?.all.map(({ name, value }) => [name, value] as const);
}

/** Copies, so that the caller may use its buffer again at once. */
export function toBytes(what: string, value: Bytes): Uint8Array {
  if (typeof value === "string") return encoder.encode(value);
  if (ArrayBuffer.isView(value))
    return new Uint8Array(value.buffer, value.byteOffset, value.byteLength).slice();
  throw new TypeError(
    `${what} must be a string or a Uint8Array; for an object, use JSON.stringify`,
  );
}

export function topicId(id: string): string {
  if (typeof id === "string" && id !== "") return id;
  throw new TypeError("a topic must be a string that is not empty");
}

export interface WireContent {
  data: Uint8Array;
  key: Uint8Array;
  headers?: { all: { name: string; value: Uint8Array }[] };
}

const MAX_DELAY_MS = 315_360_000_000;

export function toWire(data: Bytes | null, options: MessageOptions): WireContent {
  const { key = "", headers, delayMs = 0 } = options;
  if (!(delayMs >= 0 && delayMs <= MAX_DELAY_MS))
    throw new RangeError(`delayMs is from 0 to ten years, not ${String(delayMs)}`);
  const content: WireContent = {
    data: toBytes("data", data === null ? "" : data),
    key: toBytes("key", key),
  };
  if (headers) {
    const pairs = Symbol.iterator in headers ? [...headers] : Object.entries(headers);
    content.headers = {
      all: pairs.map(([name, value]) => ({ name, value: toBytes("a header", value) })),
    };
  }
  if (delayMs > 0) {
    const value = toBytes("a header", String(Math.ceil(delayMs)));
    (content.headers ??= { all: [] }).all.push({ name: ":delay", value });
  }
  if (data === null)
    (content.headers ??= { all: [] }).all.push({ name: NULL, value: new Uint8Array() });
  return content;
}

/** A record's size, as a broker counts it against credit. */
export function weigh({ data, key, headers }: WireContent | bus.Record): number {
  const headerBytes = headers
    ? toBinary(bus.HeadersSchema, create(bus.HeadersSchema, headers)).length
    : 0;
  return data.length + key.length + headerBytes;
}

export function toTopic(wire: Partial<bus.Topic> = {}): Topic {
  const { id = "", name, publisher = "", subscribers = 0, memory, durable } = wire;
  return {
    id,
    name: name || id,
    publisher,
    subscribers,
    storage: durable ? "durable" : memory ? "memory" : "live",
  };
}

/** Gives nothing for a kind that a later release has added. */
export function toNotice({
  kind,
  topic,
  missed,
  endsSubscription,
  mayReturn,
}: bus.Notice): Notice | undefined {
  const name = bus.Notice_Kind[kind] as keyof typeof bus.Notice_Kind | undefined;
  if (name === undefined || name === "KIND_UNKNOWN") return undefined;
  return { ...notice(name, toTopic(topic)), missed: Number(missed), endsSubscription, mayReturn };
}

export function notice(kind: Notice["kind"], topic: Topic): Notice {
  return { type: "notice", kind, topic, missed: 0, endsSubscription: false, mayReturn: false };
}
