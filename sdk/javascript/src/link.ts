/** Stays connected to some broker, and holds requests, in order, while there is none. */

import type { Connection, Settle } from "./connection.js";
import type { Dialer } from "./dialer.js";
import { describe, hasCode, isTransient, TrefoilError } from "./errors.js";
import type { Answer, Frame } from "./frames.js";
import type * as bus from "./generated/bus_pb.js";
import type { Message } from "./messages.js";

const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 2000;
/** What a request is charged beyond its bytes. */
const CALL_OVERHEAD_BYTES = 128;

/** What the user of a link is told. */
export interface Session {
  /** Sets up a new connection before requests use it. An error that is not transient ends the link. */
  prepare?(connection: Connection): Promise<void>;
  /** A request is about to be made, so what must precede it is due now. */
  beforeRequest?(): void;
  message?(message: Message, bytes: number): void;
  pushed?(answer: Answer): void;
  lost?(cause: TrefoilError): void;
  restored?(broker: string): void;
  /** With no error if the program closed it. */
  ended?(error?: TrefoilError): void;
}

export interface CallOptions {
  /** Carrying it out twice does no harm, so it is sent again after a broken connection. */
  repeatable?: boolean;
  /** Messages and a ping. It may take effect in part, so it is never sent twice, and nobody awaits it. */
  isBatch?: boolean;
  /** Sees the answer before any later frame is handled. */
  onAnswer?(answer: Answer): void;
}

interface Call {
  frame: Frame;
  options: CallOptions | undefined;
  timer: ReturnType<typeof setTimeout> | undefined;
  resolve(answer: Answer): void;
  reject(error: TrefoilError): void;
}

/** Ends early if `signal` is aborted. */
export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const wake = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, ms);
    signal?.addEventListener("abort", wake);
  });
}

export class Link {
  /** The latest connection, which may have ended, and its broker's terms. Set by `open`. */
  connection!: Connection;
  terms!: bus.Shakehand;

  readonly #dialer: Dialer;
  readonly #session: Session;
  readonly #instance = crypto.getRandomValues(new Uint8Array(16));
  readonly #stop = new AbortController();
  /** Every request that is not answered, in the order made. */
  readonly #calls = new Set<Call>();
  #pendingBytes = 0;
  #isReady = false;
  #obstacle = "";
  #refusal: TrefoilError | undefined;
  #closing: Promise<void> | undefined;
  #drained: AbortController | undefined;

  constructor(dialer: Dialer, session: Session = {}) {
    this.#dialer = dialer;
    this.#session = session;
  }

  get hasEnded(): boolean {
    return this.#stop.signal.aborted;
  }

  async open(): Promise<void> {
    await this.#connect();
    this.#isReady = true;
  }

  /** A broker ignores fields that it does not know, which would change a request's meaning. */
  require(feature: string): void {
    if (this.terms.features.includes(feature)) return;
    throw new TrefoilError(
      "UNSUPPORTED",
      `${this.connection.address} lacks the feature "${feature}"`,
    );
  }

  /** Throws unless a request would be taken now. */
  admit(): void {
    if (this.#refusal) throw this.#refusal;
    if (this.#pendingBytes >= this.#dialer.settings.maxPendingBytes) throw tooMuchPending();
  }

  request(frame: Frame, options?: CallOptions): Promise<Answer> {
    this.#session.beforeRequest?.();
    return new Promise((resolve, reject) => {
      this.admit();
      const call = { frame, options, timer: undefined, resolve, reject };
      this.#calls.add(call);
      this.#pendingBytes += frame.bytes.length + CALL_OVERHEAD_BYTES;
      if (this.#isReady) this.#send(call);
      else this.#hold(call);
    });
  }

  /** Waits for the answers that are due, and leaves. */
  close(): Promise<void> {
    return (this.#closing ??= this.#close());
  }

  /** Ends at once, failing whatever is not answered. */
  end(error?: TrefoilError): void {
    if (this.hasEnded) return;
    this.#stop.abort();
    const refusal = (this.#refusal = error ?? closed());
    this.connection.abort(refusal.message);
    for (const call of this.#calls) this.#finish(call, refusal);
    this.#session.ended?.(error);
  }

  async #close(): Promise<void> {
    this.#refusal ??= closed();
    if (this.#calls.size > 0) {
      this.#drained = new AbortController();
      await sleep(this.#dialer.settings.patienceMs, this.#drained.signal);
    }
    if (this.#isReady && this.#calls.size === 0) {
      this.#isReady = false;
      await this.connection.leave();
    }
    this.end();
  }

  async #connect(): Promise<void> {
    const [connection, terms] = await this.#dialer.dial(this.#instance, this.#stop.signal);
    [this.connection, this.terms] = [connection, terms];
    connection.listener = {
      message: (message, bytes) => this.#session.message?.(message, bytes),
      pushed: (answer) => {
        if (answer.case === "brokers") this.#dialer.learn(connection.address, answer.value.brokers);
        else this.#session.pushed?.(answer);
      },
      ended: (cause) => this.#lost(cause),
    };
    try {
      if (this.hasEnded) throw closed();
      await this.#session.prepare?.(connection);
      if (!connection.isOpen)
        throw new TrefoilError("DISCONNECTED", `${connection.address} is gone`);
    } catch (error) {
      connection.abort(describe(error));
      throw error;
    }
  }

  #lost(cause: TrefoilError): void {
    const wasReady = this.#isReady;
    this.#isReady = false;
    this.#obstacle = cause.message;
    if (!wasReady || this.hasEnded) return;
    this.#session.lost?.(cause);
    // Later, so that the requests under way first learn that they were interrupted.
    queueMicrotask(() =>
      this.#dialer.settings.reconnect ? void this.#reconnect() : this.end(cause),
    );
  }

  async #reconnect(): Promise<void> {
    const { signal } = this.#stop;
    for (
      let pause = FIRST_PAUSE_MS;
      !signal.aborted;
      pause = Math.min(2 * pause, LONGEST_PAUSE_MS)
    ) {
      // At random, so that the clients of a lost broker do not all return at once.
      await sleep(pause * (0.5 + Math.random() / 2), signal);
      const previous = this.connection;
      try {
        await this.#connect();
      } catch (error) {
        this.#obstacle = describe(error);
        const wasHeard = this.connection !== previous || hasCode(error, "NOT_ALLOWED");
        if (wasHeard && error instanceof TrefoilError && !isTransient(error)) this.end(error);
        continue;
      }
      this.#isReady = true;
      for (const call of this.#calls) this.#send(call);
      return this.#session.restored?.(this.connection.address);
    }
  }

  #send(call: Call): void {
    const { connection } = this;
    clearTimeout(call.timer);
    const { repeatable, isBatch } = call.options ?? {};
    const settle: Settle = (outcome) => {
      const isCutOff = outcome instanceof TrefoilError && !connection.isOpen;
      if (isCutOff && (repeatable || (connection.endedOrderly && !isBatch))) this.#hold(call);
      else this.#finish(call, outcome);
    };
    connection.send(call.frame, settle, isBatch);
  }

  #hold(call: Call): void {
    const { patienceMs } = this.#dialer.settings;
    call.timer = setTimeout(() => {
      const text = `no connection for ${patienceMs} ms: ${this.#obstacle}`;
      this.#finish(call, new TrefoilError("DISCONNECTED", text));
    }, patienceMs);
  }

  #finish(call: Call, outcome: Answer | TrefoilError): void {
    clearTimeout(call.timer);
    this.#calls.delete(call);
    this.#pendingBytes -= call.frame.bytes.length + CALL_OVERHEAD_BYTES;
    if (this.#calls.size === 0) this.#drained?.abort();
    if (outcome instanceof TrefoilError) return call.reject(outcome);
    call.resolve(outcome);
    call.options?.onAnswer?.(outcome);
  }
}

export function closed(): TrefoilError {
  return new TrefoilError("CLOSED", "it has been closed");
}

export function tooMuchPending(): TrefoilError {
  return new TrefoilError(
    "LIMIT_EXCEEDED",
    "maxPendingBytes are unanswered: await earlier messages first",
  );
}
