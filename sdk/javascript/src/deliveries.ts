/** Reads the frames of messages and acks by hand: the generated code takes many times as long. */

import { fromBinary } from "@bufbuild/protobuf";

import * as bus from "./generated/bus_pb.js";
import { Message, toHeaders, type Content } from "./messages.js";

const RESPONSE_ACK = 0x0a;
const RESPONSE_DATA = 0x12;
const RESPONSE_ID = 0x78;
const TOPIC = 0x0a;
const UPDATE_NUM = 0x10;
const TIMESTAMP = 0x18;
const DATA = 0x22;
const KEY = 0x2a;
const PUBLISHER = 0x32;
const HEADERS = 0x3a;
const TOPIC_ID = 0x0a;

/** Small messages share a copy of so many bytes, as Node's Buffers share a pool. */
const SHARED_BYTES = 16 * 1024;

const NOTHING = Object.freeze(new Uint8Array());
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** Decodes a field, unless it is as in the last message, which in a flood it mostly is. */
class Repeated<Value> {
  readonly #decode: (bytes: Uint8Array) => Value;
  #bytes = new Uint8Array(16);
  #length = -1;
  #value!: Value;

  constructor(decode: (bytes: Uint8Array) => Value) {
    this.#decode = decode;
  }

  read(source: Uint8Array, start: number, end: number): Value {
    const length = end - start;
    if (length > this.#bytes.length) this.#bytes = new Uint8Array(length);
    const last = this.#bytes;
    let same = 0;
    if (length === this.#length)
      while (same < length && last[same] === source[start + same]) same++;
    if (same === this.#length && same === length) return this.#value;
    for (; same < length; same++) last[same] = source[start + same]!;
    this.#length = length;
    return (this.#value = this.#decode(source.subarray(start, end)));
  }
}

function toBigInt(varint: Uint8Array): bigint {
  // Four digits fit in a small integer, which spares most of the BigInts.
  let number = 0n;
  for (let end = varint.length; end > 0; end -= 4) {
    let part = 0;
    for (let at = end - 1; at >= Math.max(0, end - 4); at--)
      part = (part << 7) | (varint[at]! & 0x7f);
    number = (number << BigInt(7 * Math.min(4, end))) | BigInt(part);
  }
  return BigInt.asIntN(64, number);
}

/** The request that an `Ack` with no position answers, or 0 for any other frame. */
export function idOfPlainAck(bytes: Uint8Array, start: number, end: number): number {
  if (bytes[start] !== RESPONSE_ACK || bytes[start + 1] !== 0 || bytes[start + 2] !== RESPONSE_ID)
    return 0;
  let id = 0;
  for (let at = start + 3, weight = 1; at < end; at++, weight *= 0x80) {
    id += (bytes[at]! & 0x7f) * weight;
    if (bytes[at]! < 0x80) return at + 1 === end ? id : 0;
  }
  return 0;
}

export class DeliveryReader {
  readonly #topic = new Repeated((bytes) => decoder.decode(bytes));
  readonly #publisher = new Repeated((bytes) => decoder.decode(bytes));
  readonly #timestamp = new Repeated(toBigInt);
  #at = 0;
  /** A copy of a part of the bytes of one read. */
  #shared: { source: Uint8Array; from: number; to: number; copy: ArrayBufferLike } | undefined;

  /** Gives nothing for a frame of another kind or an unusual one, which the generated code reads. */
  read(bytes: Uint8Array, start: number, end: number): Message | undefined {
    if (bytes[start] !== RESPONSE_DATA) return undefined;
    this.#at = start + 1;
    if (this.#varint(bytes) !== end - this.#at) return undefined;
    let [topic, publisher, timestamp] = ["", "", 0n];
    let data: Uint8Array = NOTHING;
    let key: Uint8Array = NOTHING;
    let headers: Content["headers"] | undefined;
    while (this.#at < end) {
      const tag = bytes[this.#at++];
      if (tag === UPDATE_NUM || tag === TIMESTAMP) {
        const from = this.#at;
        while (bytes[this.#at++]! > 0x7f);
        if (this.#at - from > 10) return undefined;
        if (tag === TIMESTAMP) timestamp = this.#timestamp.read(bytes, from, this.#at);
        continue;
      }
      const length = this.#varint(bytes);
      const from = this.#at;
      const to = from + length;
      if (to > end) return undefined;
      // A body that spanned reads has a buffer of its own.
      if (tag === DATA) data = start === 0 ? bytes.subarray(from, to) : this.#keep(bytes, from, to);
      else if (tag === KEY) key = bytes.slice(from, to);
      else if (tag === PUBLISHER) publisher = this.#publisher.read(bytes, from, to);
      else if (tag === HEADERS && !headers)
        headers = toHeaders(fromBinary(bus.HeadersSchema, bytes.slice(from, to)));
      else if (tag === TOPIC && bytes[this.#at++] === TOPIC_ID) {
        const idEnd = this.#varint(bytes) + this.#at;
        if (idEnd > to) return undefined;
        topic = this.#topic.read(bytes, this.#at, idEnd);
      } else return undefined;
      this.#at = to;
    }
    if (this.#at !== end) return undefined;
    return new Message(topic, { data, key, publisher, timestamp }, headers);
  }

  /** Data that outlives the read. An allocation for each message would cost more than all else. */
  #keep(source: Uint8Array, from: number, to: number): Uint8Array {
    const length = to - from;
    if (length > SHARED_BYTES / 2) return source.slice(from, to);
    let shared = this.#shared;
    if (shared?.source !== source || to > shared.to) {
      const copy = source.slice(from, from + SHARED_BYTES).buffer;
      shared = this.#shared = { source, from, to: from + SHARED_BYTES, copy };
    }
    return new Uint8Array(shared.copy, from - shared.from, length);
  }

  /** Gives `Infinity` for one that is longer than any length. */
  #varint(bytes: Uint8Array): number {
    let value = 0;
    for (let shift = 0; shift < 28; shift += 7) {
      const byte = bytes[this.#at++]!;
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    return Infinity;
  }
}
