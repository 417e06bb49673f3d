/** One connection to one broker: the handshake, heartbeats, and matching answers to requests. */

import { describe, refusal, TrefoilError } from "./errors.js";
import {
  FRAME_SLACK_BYTES,
  frame,
  FrameReader,
  joinFrames,
  type Answer,
  type Frame,
} from "./frames.js";
import type * as bus from "./generated/bus_pb.js";
import type { Settings } from "./options.js";
import type { Open, Transport } from "./transport.js";

const VERSION = "0.1.0";
/** A starting broker answers within 4 s. */
const HANDSHAKE_MS = 6000;
/** Silence is counted in ticks, not by the clock, so that a busy event loop is not taken for it. */
const TICKS_PER_TIMEOUT = 4;
const HEARTBEAT = frame({ case: "heartbeat", value: {} }, 0n);
const GOODBYE = frame({ case: "goodbye", value: {} }, 0n);

/** Called before the next frame is looked at, which a promise would not be. */
export type Settle = (outcome: Answer | TrefoilError) => void;

export interface Listener {
  pushed(answer: Answer, bytes: number): void;
  /** Called before the unanswered requests fail. */
  ended(cause: TrefoilError): void;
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
  readonly #reader = new FrameReader();
  readonly #pending = new Map<bigint, { settle: Settle; topics: bus.Topic[] }>();
  readonly #tickMs: number;
  #greet: { resolve(greeting: bus.Shakehand): void; reject(error: Error): void } | undefined;
  #markEnded!: () => void;
  #timer: ReturnType<typeof setTimeout>;
  #unwritten: Frame[] = [];
  #maxRequestBytes = Infinity;
  #writtenAt = 0;
  #silentTicks = 0;
  #farewell: TrefoilError | undefined;
  #wantsPause = false;
  #isPaused = false;
  #isLeaving = false;

  constructor(
    readonly address: string,
    open: Open,
    { name, timeoutMs, user, password, allowPlaintextPassword, tls, tlsCa }: Settings,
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
      { tls, tlsCa, guardsPassword: password !== "" && !allowPlaintextPassword },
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
      if (this.isOpen) this.#transport.write(joinFrames(this.#unwritten));
      this.#unwritten = [];
      this.#writtenAt = performance.now();
    });
  }

  send(request: Frame, settle: Settle): void {
    if (!this.isOpen) return settle(new TrefoilError("DISCONNECTED", `${this.address} is gone`));
    if (request.body.length > this.#maxRequestBytes) {
      const text = `a request of ${request.body.length} bytes is over the broker's --max-message`;
      return settle(new TrefoilError("LIMIT_EXCEEDED", text));
    }
    this.#pending.set(request.id, { settle, topics: [] });
    this.tell(request);
    this.#regulate();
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
    const paused = this.#wantsPause && this.#pending.size === 0 && !this.#isLeaving;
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
      for (const [response, size] of this.#reader.read(bytes)) {
        if (!this.isOpen) return;
        if (this.#greet) this.#greeted(response.payload);
        else this.#dispatch(response, size);
      }
    } catch (error) {
      this.abort(`it does not speak Trefoil's protocol (${describe(error)})`);
    }
    this.#regulate();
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

  #dispatch({ id, payload }: bus.Response, size: number): void {
    if (id === 0n) {
      this.#farewell = payload.case === "err" ? refusal(payload.value) : undefined;
      return this.listener?.pushed(payload, size);
    }
    const pending = this.#pending.get(id);
    if (!pending) return;
    if (payload.case === "topics") {
      for (const topic of payload.value.topics) pending.topics.push(topic);
      if (payload.value.more) return;
      payload.value.topics = pending.topics;
    }
    this.#pending.delete(id);
    pending.settle(payload.case === "err" ? refusal(payload.value) : payload);
  }
}
