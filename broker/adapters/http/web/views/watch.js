// Messages as they arrive. However fast they come, a bounded few are kept, and drawn a few times a second.

import { topicPath } from "../api.js";
import { count, moment, plural, quoted, visible } from "../format.js";
import { curlLogin } from "../session.js";
import { stream } from "../stream.js";
import { h, patch } from "../ui/dom.js";
import { banner, button, empty, failure, heading, muted } from "../ui/parts.js";
import { messageLine } from "./message.js";
import { askForPattern, askToRetain } from "./topic-dialogs.js";

const MOST_LINES = 100;
const MOST_CHARACTERS = 16_000_000;
const DRAW_MS = 250;
const BEHIND_MS = 5000;

/**
 * The newest items that fit both bounds, oldest first.
 * @template T
 */
class Newest {
  /** @type {{ item: T, size: number }[]} */
  #entries = [];
  #size = 0;

  /**
   * @param {T} item
   * @param {number} size
   * @param {(item: T) => void} [dropped]
   */
  add(item, size, dropped) {
    this.#entries.push({ item, size });
    this.#size += size;
    while (
      this.#entries.length > MOST_LINES ||
      (this.#size > MOST_CHARACTERS && this.#entries.length > 1)
    ) {
      const oldest = this.#entries.shift();
      this.#size -= oldest?.size ?? 0;
      if (oldest) dropped?.(oldest.item);
    }
  }

  take() {
    this.#size = 0;
    return this.#entries.splice(0).map(({ item }) => item);
  }
}

class Watch {
  #selector;
  #signal;
  #connection = new AbortController();
  /** @type {Newest<{ json: string } | { notice: string }>} */
  #waiting = new Newest();
  /** @type {Newest<HTMLElement>} */
  #shown = new Newest();
  /** @type {"Connecting" | "Live" | "Reconnecting" | "Stopped"} */
  #state = "Connecting";
  /** @type {unknown} */
  #error = null;
  #paused = false;
  #retained = false;
  #received = 0;
  #missed = 0;
  /** How old a message is when it is drawn. The least ever seen is put down to the clocks. */
  #ageMs = { last: 0, least: Infinity };

  #bar = h("div", { class: "bar" });
  #problems = h("div");
  #lines = h("ol", { class: "messages", "aria-label": "Messages, newest first" });
  #rest = h("div");
  element = h("section", { class: "card" }, this.#bar, this.#problems, this.#lines, this.#rest);

  /**
   * @param {string} selector
   * @param {AbortSignal} signal
   */
  constructor(selector, signal) {
    this.#selector = selector;
    this.#signal = signal;
    // The line that has the focus must not move away.
    this.#lines.addEventListener("focusin", () => this.#pause(true));
    const timer = setInterval(() => document.hidden || this.#draw(), DRAW_MS);
    signal.addEventListener("abort", () => clearInterval(timer));
    this.#connect();
  }

  #connect() {
    this.#connection.abort();
    this.#connection = new AbortController();
    [this.#state, this.#error, this.#ageMs.last] = ["Connecting", null, 0];
    /** @type {import("../stream.js").Listener} */
    const listener = {
      opened: () => (this.#state = "Live"),
      message: (json) => {
        this.#received += 1;
        this.#waiting.add({ json }, json.length);
      },
      notice: ({ missed, text }) => (missed ? (this.#missed += missed) : this.#note(text)),
      broken: (resumes) => {
        const outcome = resumes
          ? "It will go on where it stopped."
          : "Messages are missed until it is back.";
        if (this.#state === "Live") this.#note(`The connection broke. ${outcome}`);
        this.#state = "Reconnecting";
      },
      refused: (error) => ([this.#state, this.#error] = ["Stopped", error]),
    };
    stream(this.#selector, this.#retained, listener, AbortSignal.any([this.#signal, this.#connection.signal]));
    this.#draw();
  }

  /** @param {string} text */
  #note(text) {
    this.#waiting.add({ notice: `${moment(Date.now() * 1e6)} · ${visible(text)}` }, text.length);
  }

  /** @param {boolean} paused */
  #pause(paused) {
    this.#paused = paused;
    this.#draw();
  }

  #clear() {
    this.#waiting.take();
    this.#shown.take().forEach((line) => line.remove());
    this.#received = this.#missed = 0;
    this.#draw();
  }

  #showRetained() {
    this.#retained = true;
    this.#note("The retained messages follow, and then what is published next.");
    this.#connect();
  }

  #skip() {
    this.#waiting.take();
    this.#note("Skipped to the newest message. Those between are under Stored.");
    this.#connect();
  }

  #addLines() {
    for (const entry of this.#waiting.take()) {
      const line =
        "json" in entry
          ? this.#messageLine(entry.json)
          : h("li", { class: "notice" }, entry.notice);
      this.#lines.prepend(line);
      this.#shown.add(line, "json" in entry ? entry.json.length : 0, (old) => old.remove());
    }
  }

  /** @param {string} json */
  #messageLine(json) {
    /** @type {import("../shapes.js").Message} */
    const message = JSON.parse(json);
    if (message.offset !== undefined) {
      const last = Date.now() - message.timestamp / 1e6;
      this.#ageMs = { last, least: Math.min(last, this.#ageMs.least) };
    }
    return messageLine(message, message.topic !== this.#selector);
  }

  #draw() {
    if (!this.#paused) this.#addLines();
    const paused = this.#paused;
    const live = this.#state === "Live";
    const behind = this.#ageMs.last - this.#ageMs.least > BEHIND_MS && this.#received > MOST_LINES;
    const tone = this.#error ? "bad" : live && !paused ? "good" : "warn";
    const partial = this.#received > MOST_LINES ? ", the newest shown" : "";
    patch(
      this.#bar,
      h(
        "strong",
        { class: `dot ${tone}`, role: "status" },
        live && paused ? "Paused" : this.#state,
      ),
      h("span", { class: "grow" }, muted(plural(this.#received, "message") + partial)),
      h(
        "div",
        { class: "row" },
        button(paused ? "Resume" : "Pause", () => this.#pause(!paused), {
          icon: paused ? "play" : "pause",
        }),
        button("Show retained", () => this.#showRetained()),
        button("Clear", () => this.#clear()),
        behind && button("Skip to the newest", () => this.#skip()),
        Boolean(this.#error) && button("Try again", () => this.#connect()),
      ),
    );
    const missed =
      this.#missed > 0 &&
      banner(`The broker skipped ${count(this.#missed)} more for this page.`, "warn");
    // A screen reader would read an alert out at each change of the count.
    if (missed) missed.removeAttribute("role");
    patch(this.#problems, Boolean(this.#error) && failure(this.#error), missed);
    patch(this.#rest, live && !this.#lines.firstChild && this.#waitingState());
  }

  #waitingState() {
    const command = `curl ${curlLogin()}-N ${quoted(`${location.origin}${topicPath(this.#selector)}/events`)}`;
    const advice = "What is published from now on appears here. A terminal can watch too:";
    return empty("live", "Waiting for messages", advice, h("code", {}, command));
  }
}

/** @type {(id: string, signal: AbortSignal) => HTMLElement} */
export const watchTopic = (id, signal) => new Watch(id, signal).element;

/** @type {import("../route.js").View} */
export function watchView(main, parameters, signal) {
  const pattern = parameters.get("pattern") || "#";
  main.append(
    heading(
      `Watching ${visible(pattern)}`,
      "Messages of every topic that matches, now or later.",
      button("Another pattern", askForPattern, { icon: "live" }),
      button("Retain a message", askToRetain),
    ),
    new Watch(pattern, signal).element,
  );
}
