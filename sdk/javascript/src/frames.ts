/** Turns requests into frames, and a stream of bytes into responses. */

import { create, fromBinary, toBinary, type MessageInitShape } from "@bufbuild/protobuf";

import { unexpectedAnswer } from "./errors.js";
import * as bus from "./generated/bus_pb.js";

const PREFIX_BYTES = 4;
/** How much longer than the largest message a frame may be. */
export const FRAME_SLACK_BYTES = 64 * 1024;

export type Payload = MessageInitShape<typeof bus.RequestSchema>["payload"];
export type Answer = bus.Response["payload"];
export type StoredAction = MessageInitShape<typeof bus.StoredRequestSchema>["action"];

/** A request that is ready to be sent, on any connection. */
export interface Frame {
  readonly id: bigint;
  readonly body: Uint8Array;
}

let lastId = 0n;

export function frame(payload: Payload, id = ++lastId): Frame {
  return { id, body: toBinary(bus.RequestSchema, create(bus.RequestSchema, { payload, id })) };
}

export function storedFrame(topic: string, action: StoredAction, id?: bigint): Frame {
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

export function joinFrames(frames: Frame[]): Uint8Array {
  const bytes = new Uint8Array(
    frames.reduce((sum, { body }) => sum + PREFIX_BYTES + body.length, 0),
  );
  const view = new DataView(bytes.buffer);
  let offset = 0;
  for (const { body } of frames) {
    view.setUint32(offset, body.length);
    bytes.set(body, offset + PREFIX_BYTES);
    offset += PREFIX_BYTES + body.length;
  }
  return bytes;
}

export class FrameReader {
  /** Raised once the broker has named its largest message. */
  maxBytes = 1024 * 1024;
  readonly #prefix = new Uint8Array(PREFIX_BYTES);
  readonly #length = new DataView(this.#prefix.buffer);
  /** Each frame has a buffer of its own, so a message that is kept holds nothing else in memory. */
  #target = this.#prefix;
  #filled = 0;

  /** Gives the responses that `bytes` completes, each with its size. */
  *read(bytes: Uint8Array): Generator<[bus.Response, number]> {
    for (let offset = 0; ;) {
      const piece = bytes.subarray(offset, offset + this.#target.length - this.#filled);
      this.#target.set(piece, this.#filled);
      this.#filled += piece.length;
      offset += piece.length;
      if (this.#filled < this.#target.length) return;

      const complete = this.#target;
      this.#filled = 0;
      if (complete === this.#prefix) {
        const length = this.#length.getUint32(0);
        if (length > this.maxBytes) throw new RangeError(`a frame of ${length} bytes is too long`);
        this.#target = new Uint8Array(length);
      } else {
        this.#target = this.#prefix;
        yield [fromBinary(bus.ResponseSchema, complete), complete.length];
      }
    }
  }
}
