/** Stays connected to some broker, and holds requests, in order, while there is none. */

import type { Connection } from "./connection.js";
import type { Dialer } from "./dialer.js";
import { describe, hasCode, isTransient, TrefoilError } from "./errors.js";
import type { Answer, Frame } from "./frames.js";
import type * as bus from "./generated/bus_pb.js";

const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 2000;
/** What a request is charged beyond its bytes. */
const CALL_OVERHEAD_BYTES = 128;

/** What the user of a link is told. */
export interface Session {
  /** Sets up a new connection before requests use it. An error that is not transient ends the link. */
  prepare?(connection: Connection): Promise<void>;
  pushed?(answer: Answer, bytes: number): void;
  lost?(cause: TrefoilError): void;
  restored?(broker: string): void;
  /** With no error if the program closed it. */
  ended?(error?: TrefoilError): void;
}

export interface CallOptions {
  /** Carrying it out twice does no harm, so it is sent again after a broken connection. */
  repeatable?: boolean;
  /** Sees the answer before any later frame is handled. */
  onAnswer?(answer: Answer): void;
}

interface Call extends CallOptions {
  frame: Frame;
  timer?: ReturnType<typeof setTimeout>;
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

  request(frame: Frame, options?: CallOptions): Promise<Answer> {
    return new Promise((resolve, reject) => {
      if (this.#refusal) throw this.#refusal;
      if (this.#pendingBytes >= this.#dialer.settings.maxPendingBytes) throw tooMuchPending();
      const call = { ...options, frame, resolve, reject };
      this.#calls.add(call);
      this.#pendingBytes += frame.body.length + CALL_OVERHEAD_BYTES;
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
      pushed: (answer, bytes) => {
        if (answer.case === "brokers") this.#dialer.learn(connection.address, answer.value.brokers);
        else this.#session.pushed?.(answer, bytes);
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
    connection.send(call.frame, (outcome) => {
      const isCutOff = outcome instanceof TrefoilError && !connection.isOpen;
      if (isCutOff && (call.repeatable || connection.endedOrderly)) this.#hold(call);
      else this.#finish(call, outcome);
    });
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
    this.#pendingBytes -= call.frame.body.length + CALL_OVERHEAD_BYTES;
    if (this.#calls.size === 0) this.#drained?.abort();
    if (outcome instanceof TrefoilError) return call.reject(outcome);
    call.resolve(outcome);
    call.onAnswer?.(outcome);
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
