// Reads a topic's server-sent events, at a pace that leaves the page responsive.
// EventSource would not do: it hides the broker's errors, and cannot be slowed.

import * as api from "./api.js";
import { sleep } from "./poll.js";

/** Beyond about 2 MB/s a live stream is skipped by the broker, and a stored one falls behind. */
const CHARACTERS_PER_MS = 2000;
/** The broker sends a comment at least every 15 s. */
const SILENCE_MS = 45_000;
const RETRY_MS = 2000;

/**
 * @typedef {object} Listener
 * @property {() => void} opened
 * @property {(json: string) => void} message Unparsed, since most of a flood is never shown.
 * @property {(notice: import("./shapes.js").Notice) => void} notice
 * @property {(resumes: boolean) => void} broken It is tried again. `resumes` is whether nothing will be lost.
 * @property {(error: unknown) => void} refused It is over.
 * @property {() => void} ended The stored topic was deleted, so it is over too.
 */

/** Cuts the broker's stream into events, whose data is always one line. */
class Parser {
  lastId = "";
  isDeleted = false;
  #rest = "";
  #event = { name: "", data: "", id: "" };
  #listener;

  /** @param {Listener} listener */
  constructor(listener) {
    this.#listener = listener;
  }

  /** @param {string} text */
  feed(text) {
    const lines = text.split("\n");
    lines[0] = this.#rest + lines[0];
    this.#rest = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("data:")) this.#event.data = line.slice("data:".length);
      else if (line.startsWith("id:")) this.#event.id = line.slice("id:".length).trim();
      else if (line.startsWith("event:")) this.#event.name = line.slice("event:".length).trim();
      else if (!line) this.#dispatch();
    }
  }

  #dispatch() {
    const { name, data, id } = this.#event;
    this.#event = { name: "", data: "", id: "" };
    // A live stream cannot be resumed, and the page says so itself.
    if (id && id !== "live") this.lastId = id;
    if (data && !name) this.#listener.message(data);
    if (!data || name !== "notice") return;
    const notice = JSON.parse(data);
    this.isDeleted = notice.kind === "topicDeleted";
    this.#listener.notice(notice);
  }
}

/**
 * @param {Response} response
 * @param {Parser} parser
 * @param {AbortSignal} signal
 */
async function drain(response, parser, signal) {
  const reader = response.body?.getReader();
  const decoder = new TextDecoder();
  while (reader && !signal.aborted) {
    const watchdog = setTimeout(() => reader.cancel(), SILENCE_MS);
    const { value } = await reader.read().finally(() => clearTimeout(watchdog));
    if (!value) return;
    parser.feed(decoder.decode(value, { stream: true }));
    await sleep(value.length / CHARACTERS_PER_MS);
  }
}

/**
 * Streams a topic or pattern until `signal` ends it, connecting again when it breaks.
 * @param {string} selector
 * @param {api.Query} query
 * @param {Listener} listener
 * @param {AbortSignal} signal
 */
export async function stream(selector, query, listener, signal) {
  let lastId = "";
  while (!signal.aborted) {
    const parser = new Parser(listener);
    try {
      const response = await api.events(selector, query, lastId, signal);
      listener.opened();
      await drain(response, parser, signal);
    } catch (error) {
      if (!signal.aborted && error instanceof api.Refusal && error.status < 500)
        return listener.refused(error);
    }
    if (signal.aborted) return;
    lastId = parser.lastId || lastId;
    if (lastId && parser.isDeleted) return listener.ended();
    listener.broken(Boolean(lastId));
    await sleep(RETRY_MS);
  }
}
