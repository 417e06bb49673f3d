/** Writes the frames of messages by hand: the generated code takes many times as long. */

import { create, toBinary, type MessageInitShape } from "@bufbuild/protobuf";

import { PREFIX_BYTES, putPrefix } from "./frames.js";
import * as bus from "./generated/bus_pb.js";
import { toBytes, topicId, toWire, type Bytes, type MessageOptions } from "./messages.js";

export interface PublishOptions extends MessageOptions {
  /** Writes to an id that nobody owns, without declaring it. */
  undeclared?: boolean;
  /** Fails with `NO_SUBSCRIBERS` if nobody takes the message. */
  requireSubscriber?: boolean;
}

const REQUEST_DATA = 0x1a;
const REQUEST_PING = 0x22;
const REQUEST_ID = 0x78;
const PUB_DATA_DATA = 0x12;
const PUB_DATA_KEY = 0x1a;
/** Covers a frame's prefix, tags, lengths and id, and a ping after it. */
const MARGIN_BYTES = 64;
const BUFFER_BYTES = 256 * 1024;
const MAX_CACHED_TOPICS = 4096;

const NOTHING = new Uint8Array();
const encoder = new TextEncoder();
const scratch = new Uint8Array(16 * 1024);

/** Frames share a buffer, since allocating one costs more than filling it. */
export class PublicationWriter {
  readonly #topics = new Map<string, Uint8Array>();
  #buffer = NOTHING;
  #start = 0;
  #end = 0;

  /** How many bytes `take` would give. */
  get length(): number {
    return this.#end - this.#start;
  }

  /** Adds nothing if it throws. With an `id` of 0 the broker answers only a refusal. */
  publication(topic: string, data: Bytes, options: PublishOptions | undefined, id: number): void {
    const head = this.#topics.get(topic) ?? this.#learn(topic);
    const key = options?.key === undefined ? NOTHING : toBytes("key", options.key);
    const rest = options ? rareFields(options) : NOTHING;
    const content = borrow(data);
    const keyBytes = key.length && fieldBytes(key.length);
    const size = head.length + fieldBytes(content.length) + keyBytes + rest.length;
    this.#reserve(size + MARGIN_BYTES);

    const start = this.#end;
    this.#end += PREFIX_BYTES;
    this.#field(REQUEST_DATA, size);
    this.#append(head);
    this.#field(PUB_DATA_DATA, content.length);
    this.#append(content);
    if (key.length > 0) {
      this.#field(PUB_DATA_KEY, key.length);
      this.#append(key);
    }
    if (rest.length > 0) this.#append(rest);
    this.#finish(start, id);
  }

  /** Follows a publication, which has left room for it. */
  ping(id: number): void {
    const start = this.#end;
    this.#end += PREFIX_BYTES;
    this.#field(REQUEST_PING, 0);
    this.#finish(start, id);
  }

  /** Drops what was added since `length` was this. */
  truncate(length: number): void {
    this.#end = this.#start + length;
  }

  /** The frames since the last call. */
  take(): Uint8Array {
    const frames = this.#buffer.subarray(this.#start, this.#end);
    if (this.#buffer.length > BUFFER_BYTES) [this.#buffer, this.#end] = [NOTHING, 0];
    this.#start = this.#end;
    return frames;
  }

  #learn(topic: string): Uint8Array {
    const head = encodeFields({ topic: { id: topicId(topic) } });
    if (this.#topics.size >= MAX_CACHED_TOPICS) this.#topics.clear();
    this.#topics.set(topic, head);
    return head;
  }

  #reserve(bytes: number): void {
    if (this.#end + bytes <= this.#buffer.length) return;
    const untaken = this.#buffer.subarray(this.#start, this.#end);
    this.#buffer = new Uint8Array(Math.max(BUFFER_BYTES, untaken.length + bytes));
    this.#buffer.set(untaken);
    [this.#start, this.#end] = [0, untaken.length];
  }

  /** A tag, and then a length or a number. */
  #field(tag: number, value: number): void {
    const buffer = this.#buffer;
    let end = this.#end;
    buffer[end++] = tag;
    // Not by shifts, which would cut an id to 32 bits.
    for (; value > 0x7f; value = Math.floor(value / 0x80)) buffer[end++] = (value & 0x7f) | 0x80;
    buffer[end++] = value;
    this.#end = end;
  }

  #append(bytes: Uint8Array): void {
    this.#buffer.set(bytes, this.#end);
    this.#end += bytes.length;
  }

  #finish(start: number, id: number): void {
    if (id !== 0) this.#field(REQUEST_ID, id);
    putPrefix(this.#buffer, start, this.#end - start - PREFIX_BYTES);
  }
}

function fieldBytes(length: number): number {
  return 1 + Math.ceil((32 - Math.clz32(length | 1)) / 7) + length;
}

/** The bytes of `data`, which are valid only until the next call. */
function borrow(data: Bytes): Uint8Array {
  if (data instanceof Uint8Array) return data;
  // A UTF-16 unit takes at most three bytes.
  if (typeof data === "string" && 3 * data.length <= scratch.length)
    return scratch.subarray(0, encoder.encodeInto(data, scratch).written);
  return toBytes("data", data);
}

function rareFields(options: PublishOptions): Uint8Array {
  const { headers, delayMs, undeclared, requireSubscriber } = options;
  if (!headers && delayMs === undefined && !undeclared && !requireSubscriber) return NOTHING;
  const wire = toWire(NOTHING, { headers, delayMs });
  return encodeFields({ headers: wire.headers, undeclared, requireSubscriber });
}

function encodeFields(fields: MessageInitShape<typeof bus.PubDataSchema>): Uint8Array {
  return toBinary(bus.PubDataSchema, create(bus.PubDataSchema, fields));
}
