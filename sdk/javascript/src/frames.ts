/** Turns requests into frames, and a stream of bytes into frames. */

import { create, toBinary, type MessageInitShape } from "@bufbuild/protobuf";

import { unexpectedAnswer } from "./errors.js";
import * as bus from "./generated/bus_pb.js";

export const PREFIX_BYTES = 4;
/** From this size on, copying a frame costs more than a write of its own. */
const LARGE_BYTES = 16 * 1024;
/** How much longer than the largest message a frame may be. */
export const FRAME_SLACK_BYTES = 64 * 1024;

export type Payload = MessageInitShape<typeof bus.RequestSchema>["payload"];
export type Answer = bus.Response["payload"];
export type StoredAction = MessageInitShape<typeof bus.StoredRequestSchema>["action"];

/** A request that is ready to be sent, on any connection. */
export interface Frame {
  readonly id: number;
  /** With the prefix. Frames that have no answer may come first. */
  readonly bytes: Uint8Array;
}

let lastId = 0;

export function nextId(): number {
  return ++lastId;
}

export function putPrefix(bytes: Uint8Array, at: number, length: number): void {
  bytes[at] = length >>> 24;
  bytes[at + 1] = length >>> 16;
  bytes[at + 2] = length >>> 8;
  bytes[at + 3] = length;
}

function prefixAt(bytes: Uint8Array, at: number): number {
  return (
    ((bytes[at]! << 24) | (bytes[at + 1]! << 16) | (bytes[at + 2]! << 8) | bytes[at + 3]!) >>> 0
  );
}

export function frame(payload: Payload, id = nextId()): Frame {
  const body = toBinary(bus.RequestSchema, create(bus.RequestSchema, { payload, id: BigInt(id) }));
  const bytes = new Uint8Array(PREFIX_BYTES + body.length);
  putPrefix(bytes, 0, body.length);
  bytes.set(body, PREFIX_BYTES);
  return { id, bytes };
}

export function storedFrame(topic: string, action: StoredAction, id?: number): Frame {
  return frame({ case: "stored", value: { topic, action } }, id);
}

type Stored = bus.StoredResponse["answer"];
type StoredValue<Case> = Extract<Stored, { case: Case }>["value"];

export function storedAnswer<Case extends Stored["case"]>(
  answer: Answer,
  kind: Case,
): StoredValue<Case> {
  if (answer.case !== "stored" || answer.value.answer.case !== kind) throw unexpectedAnswer();
  return answer.value.answer.value as StoredValue<Case>;
}

/** Gives the frames to `write` in order, with each run of small ones joined. */
export function writeFrames(frames: Frame[], write: (bytes: Uint8Array) => void): void {
  let small: Uint8Array[] = [];
  const writeSmall = (): void => {
    if (small.length > 0) write(join(small));
    small = [];
  };
  for (const { bytes } of frames) {
    if (bytes.length < LARGE_BYTES) small.push(bytes);
    else {
      writeSmall();
      write(bytes);
    }
  }
  writeSmall();
}

function join(pieces: Uint8Array[]): Uint8Array {
  if (pieces.length === 1) return pieces[0]!;
  const bytes = new Uint8Array(pieces.reduce((sum, piece) => sum + piece.length, 0));
  let offset = 0;
  for (const piece of pieces) {
    bytes.set(piece, offset);
    offset += piece.length;
  }
  return bytes;
}

/** Takes a frame's body: the range from `start` up to `end`. Only if `start` is 0 may it keep `bytes`. */
export type OnFrame = (bytes: Uint8Array, start: number, end: number) => void;

export class FrameReader {
  /** Raised once the broker has named its largest message. */
  maxBytes = 1024 * 1024;
  readonly #onFrame: OnFrame;
  readonly #prefix = new Uint8Array(PREFIX_BYTES);
  /** Gathers a prefix or a body that spans reads. */
  #partial = this.#prefix;
  #filled = 0;

  constructor(onFrame: OnFrame) {
    this.#onFrame = onFrame;
  }

  read(chunk: Uint8Array): void {
    // Node's Buffer is slow to make views of, and its `slice` does not copy.
    const bytes = new Uint8Array(chunk.buffer, chunk.byteOffset, chunk.length);
    for (let at = 0; at < bytes.length;) {
      const start = at + PREFIX_BYTES;
      const isAtPrefix = this.#filled === 0 && this.#partial === this.#prefix;
      const end = isAtPrefix && start <= bytes.length ? start + prefixAt(bytes, at) : Infinity;
      if (end <= bytes.length) this.#onFrame(bytes, start, (at = end));
      else at += this.#gather(bytes.subarray(at, at + this.#partial.length - this.#filled));
    }
  }

  #gather(piece: Uint8Array): number {
    this.#partial.set(piece, this.#filled);
    this.#filled += piece.length;
    while (this.#filled === this.#partial.length) {
      const complete = this.#partial;
      this.#filled = 0;
      if (complete === this.#prefix) {
        const length = prefixAt(complete, 0);
        if (length > this.maxBytes) throw new RangeError(`a frame of ${length} bytes is too long`);
        this.#partial = new Uint8Array(length);
      } else {
        this.#partial = this.#prefix;
        this.#onFrame(complete, 0, complete.length);
      }
    }
    return piece.length;
  }
}
