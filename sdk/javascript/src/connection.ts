/** One connection to one broker: the handshake, heartbeats, and matching answers to requests. */

import { create, fromBinary } from "@bufbuild/protobuf";

import { DeliveryReader, idOfPlainAck } from "./deliveries.js";
import { describe, refusal, TrefoilError } from "./errors.js";
import {
  FRAME_SLACK_BYTES,
  frame,
  FrameReader,
  PREFIX_BYTES,
  writeFrames,
  type Answer,
  type Frame,
} from "./frames.js";
import * as bus from "./generated/bus_pb.js";
import { Message, toHeaders } from "./messages.js";
import type { Settings } from "./options.js";
import type { Open, Transport } from "./transport.js";

const VERSION = "0.1.0";
/** A starting broker answers within 4 s. */
const HANDSHAKE_MS = 6000;
/** Silence is counted in ticks, not by the clock, so that a busy event loop is not taken for it. */
const TICKS_PER_TIMEOUT = 4;
const HEARTBEAT = frame({ case: "heartbeat", value: {} }, 0);
const GOODBYE = frame({ case: "goodbye", value: {} }, 0);
const ACK: Answer = { case: "ack", value: create(bus.AckSchema) };

/** Called before the next frame is looked at, which a promise would not be. */
export type Settle = (outcome: Answer | TrefoilError) => void;

export interface Listener {
  message(message: Message, bytes: number): void;
  pushed(answer: Answer): void;
  /** Called before the unanswered requests fail. */
  ended(cause: TrefoilError): void;
}

interface Pending {
  settle: Settle;
  isBatch: boolean;
  /** What earlier frames of its answer have listed. */
  topics?: bus.Topic[];
}

export class Connection {
  /** The broker's first answer, which may be a refusal. */
  readonly greeting: Promise<bus.Shakehand>;
  readonly ended: Promise<void>;
  listener: Listener | undefined;
  isOpen = true;
  /** The broker said why it closed, so it has not accepted what it left unanswered. */
  endedOrderly = false;

  readonly #transport: Transport;
  readonly #reader = new FrameReader((bytes, start, end) => this.#onFrame(bytes, start, end));
  readonly #deliveries = new DeliveryReader();
  readonly #pending = new Map<number, Pending>();
  readonly #tickMs: number;
  #greet: { resolve(greeting: bus.Shakehand): void; reject(error: Error): void } | undefined;
  #markEnded!: () => void;
  #timer: ReturnType<typeof setTimeout>;
  #unwritten: Frame[] = [];
  #maxRequestBytes = Infinity;
  #awaited = 0;
  #writtenAt = 0;
  #silentTicks = 0;
  #farewell: TrefoilError | undefined;
  #wantsPause = false;
  #isPaused = false;
  #isLeaving = false;

  constructor(
    readonly address: string,
    open: Open,
    {
      name,
      timeoutMs,
      user,
      password,
      allowPlaintextPassword,
      tls,
      tlsCa,
      tlsCert,
      tlsKey,
    }: Settings,
    instance: Uint8Array,
  ) {
    const handshake = frame({
      case: "handshake",
      value: {
        protoVersion: 1,
        clientVersion: VERSION,
        peerName: name,
        timeoutMs,
        instance,
        user,
        password,
      },
    });
    this.#transport = open(
      address,
      { tls, tlsCa, tlsCert, tlsKey, guardsPassword: password !== "" && !allowPlaintextPassword },
      {
        data: (bytes) => this.#read(bytes),
        ended: (cause) => this.abort(cause),
      },
    );
    this.greeting = new Promise((resolve, reject) => (this.#greet = { resolve, reject }));
    this.ended = new Promise((resolve) => (this.#markEnded = resolve));
    this.#tickMs = timeoutMs / TICKS_PER_TIMEOUT;
    this.#timer = setTimeout(() => this.abort("it did not answer the handshake"), HANDSHAKE_MS);
    this.tell(handshake);
  }

  /** Sends a frame that has no answer. Those of one turn of the event loop share a write. */
  tell(request: Frame): void {
    if (this.#unwritten.push(request) > 1) return;
    queueMicrotask(() => {
      if (this.isOpen) writeFrames(this.#unwritten, (bytes) => this.#transport.write(bytes));
      this.#unwritten = [];
      this.#writtenAt = performance.now();
    });
  }

  /** The messages of a batch have had their sizes checked, and reading may pause before its answer. */
  send(request: Frame, settle: Settle, isBatch = false): void {
    if (!this.isOpen) return settle(new TrefoilError("DISCONNECTED", `${this.address} is gone`));
    const tooLong = !isBatch && this.sizeError(request.bytes.length - PREFIX_BYTES);
    if (tooLong) return settle(tooLong);
    this.#pending.set(request.id, { settle, isBatch });
    if (!isBatch) this.#awaited++;
    this.tell(request);
    this.#regulate();
  }

  /** The broker would close the connection at a request that is too long. */
  sizeError(size: number): TrefoilError | undefined {
    if (size <= this.#maxRequestBytes) return undefined;
    const text = `a request of ${size} bytes is over the broker's --max-message`;
    return new TrefoilError("LIMIT_EXCEEDED", text);
  }

  /** Sends a heartbeat if one is due. Timers do not run while a program works off a backlog. */
  keepAlive(): void {
    const isDue = performance.now() - this.#writtenAt >= this.#tickMs / 2;
    if (isDue && !this.#greet && !this.#isLeaving) this.tell(HEARTBEAT);
  }

  /** Stops reading, so that the broker holds publishers up, but never while an answer is awaited. */
  setPaused(paused: boolean): void {
    this.#wantsPause = paused;
    this.#regulate();
  }

  /** Resolves once the broker has let go of all that the connection held. */
  async leave(): Promise<void> {
    this.#isLeaving = true;
    this.#regulate();
    this.tell(GOODBYE);
    const timer = setTimeout(() => this.abort("it did not close"), HANDSHAKE_MS);
    await this.ended;
    clearTimeout(timer);
  }

  abort(cause: string): void {
    if (!this.isOpen) return;
    this.isOpen = false;
    this.endedOrderly = this.#farewell?.code === "UNAVAILABLE";
    clearTimeout(this.#timer);
    this.#transport.destroy();
    const text = `${this.address}: ${this.#farewell?.message ?? cause}`;
    this.#greet?.reject(new TrefoilError("DISCONNECTED", text));
    this.listener?.ended(new TrefoilError("DISCONNECTED", text));
    const interrupted = new TrefoilError(
      "INTERRUPTED",
      `the request may have been carried out: ${text}`,
    );
    for (const { settle } of this.#pending.values()) settle(interrupted);
    this.#pending.clear();
    this.#markEnded();
  }

  #regulate(): void {
    const paused = this.#wantsPause && this.#awaited === 0 && !this.#isLeaving;
    if (paused === this.#isPaused || !this.#transport.setPaused) return;
    this.#isPaused = paused;
    this.#transport.setPaused(paused);
  }

  #tick(): void {
    if (!this.#isPaused && ++this.#silentTicks > TICKS_PER_TIMEOUT)
      return this.abort("it fell silent");
    this.#timer = setTimeout(() => this.#tick(), this.#tickMs);
    this.keepAlive();
  }

  #read(bytes: Uint8Array): void {
    this.#silentTicks = 0;
    // A browser slows the timers of a hidden page, but still delivers the broker's heartbeats.
    this.keepAlive();
    try {
      this.#reader.read(bytes);
    } catch (error) {
      this.abort(`it does not speak Trefoil's protocol (${describe(error)})`);
    }
    this.#regulate();
  }

  #onFrame(bytes: Uint8Array, start: number, end: number): void {
    if (!this.isOpen) return;
    if (!this.#greet) {
      const message = this.#deliveries.read(bytes, start, end);
      if (message) return this.#deliver(message, end - start);
      const id = idOfPlainAck(bytes, start, end);
      if (id) return this.#answer(id, ACK);
    }
    // A copy, so that a record that is kept holds nothing else in memory.
    const body = start === 0 ? bytes : bytes.slice(start, end);
    const { id, payload } = fromBinary(bus.ResponseSchema, body);
    if (this.#greet) this.#greeted(payload);
    else if (id !== 0n) this.#answer(Number(id), payload);
    else if (payload.case === "data") {
      const { topic, headers } = payload.value;
      this.#deliver(new Message(topic?.id ?? "", payload.value, toHeaders(headers)), body.length);
    } else {
      this.#farewell = payload.case === "err" ? refusal(payload.value) : undefined;
      this.listener?.pushed(payload);
    }
  }

  #deliver(message: Message, size: number): void {
    this.#farewell = undefined;
    this.listener?.message(message, size);
  }

  #greeted(answer: Answer): void {
    if (answer.case === "err") {
      const { code, message } = refusal(answer.value);
      if (code === "NOT_ALLOWED") this.#greet?.reject(new TrefoilError(code, message));
      return this.abort(message);
    }
    if (answer.case !== "shakehand") throw new TypeError("it sent no Shakehand");
    this.#maxRequestBytes = answer.value.maxDataBytes + FRAME_SLACK_BYTES;
    // A topic may hold messages from a time, or a broker, with a higher limit.
    this.#reader.maxBytes = Math.max(2 * this.#maxRequestBytes, 64 * 1024 * 1024);
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#tick(), this.#tickMs);
    this.#greet?.resolve(answer.value);
    this.#greet = undefined;
  }

  #answer(id: number, payload: Answer): void {
    const pending = this.#pending.get(id);
    if (!pending) return;
    if (payload.case === "topics") {
      pending.topics ??= [];
      for (const topic of payload.value.topics) pending.topics.push(topic);
      if (payload.value.more) return;
      payload.value.topics = pending.topics;
    }
    this.#pending.delete(id);
    if (!pending.isBatch) this.#awaited--;
    pending.settle(payload.case === "err" ? refusal(payload.value) : payload);
  }
}
