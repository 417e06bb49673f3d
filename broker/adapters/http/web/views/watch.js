// Messages as they arrive. However fast they come, a bounded few are kept, and drawn a few times a second.

import { topicPath } from "../api.js";
import { age, count, moment, plural, quoted, visible } from "../format.js";
import { brokerNowMs } from "../monitor.js";
import { Newest } from "../newest.js";
import { remember } from "../route.js";
import { curlLogin, session } from "../session.js";
import { stream } from "../stream.js";
import { h, patch } from "../ui/dom.js";
import { banner, button, empty, failure, heading, muted } from "../ui/parts.js";
import { askForPattern, askToRetain } from "./message-dialogs.js";
import { messageLine } from "./message.js";

const MOST_LINES = 100;
const BOUNDS = { items: MOST_LINES, size: 16_000_000 };
const DRAW_MS = 250;
const BEHIND_MS = 2000;
/** A stream that has brought nothing for so long has caught up. */
const QUIET_MS = 2000;

class Watch {
  #selector;
  #signal;
  #connection = new AbortController();
  /** @type {Newest<{ json: string } | { notice: string }>} */
  #waiting = new Newest(BOUNDS);
  /** @type {Newest<HTMLElement>} */
  #shown = new Newest(BOUNDS);
  /** @type {"Connecting" | "Live" | "Reconnecting" | "Stopped" | "Ended"} */
  #state = "Connecting";
  /** @type {unknown} */
  #error = null;
  #paused = false;
  /** Whether the mouse is on the list, which then holds still. */
  #pointedAt = false;
  #retained;
  #received = 0;
  #missed = 0;
  /** @type {{ json: string, atMs: number, timestamp?: number } | null} The last message, and when it came. */
  #last = null;

  #bar = h("div", { class: "bar" });
  #problems = h("div");
  #lines = h("ol", { class: "messages", "aria-label": "Messages, newest first" });
  #rest = h("div");
  element = h("section", { class: "card" }, this.#bar, this.#problems, this.#lines, this.#rest);

  /**
   * @param {string} selector
   * @param {AbortSignal} signal
   * @param {boolean} [retained] Whether the retained messages come first.
   */
  constructor(selector, signal, retained = false) {
    this.#retained = retained;
    this.#selector = selector;
    this.#signal = signal;
    // The line that has the focus must not move away.
    this.#lines.addEventListener("focusin", () => this.#pause(true));
    this.#lines.onpointermove = ({ pointerType }) => (this.#pointedAt = pointerType === "mouse");
    this.#lines.onpointerleave = () => (this.#pointedAt = false);
    const timer = setInterval(() => document.hidden || this.#draw(), DRAW_MS);
    signal.addEventListener("abort", () => clearInterval(timer));
    this.#connect();
  }

  #connect() {
    this.#connection.abort();
    this.#connection = new AbortController();
    [this.#state, this.#error, this.#last] = ["Connecting", null, null];
    /** @type {import("../stream.js").Listener} */
    const listener = {
      opened: () => (this.#state = "Live"),
      message: (json) => {
        // A live topic that has ended may come back.
        this.#state = "Live";
        this.#last = { json, atMs: Date.now() };
        this.#received += 1;
        this.#waiting.add({ json }, json.length);
      },
      notice: (notice) => this.#notice(notice),
      broken: (resumes) => {
        const outcome = resumes
          ? "It will go on where it stopped."
          : "Messages are missed until it is back.";
        if (this.#state === "Live") this.#note(`The connection broke. ${outcome}`);
        this.#state = "Reconnecting";
      },
      refused: (error) => ([this.#state, this.#error] = ["Stopped", error]),
      ended: () => (this.#state = "Stopped"),
    };
    const signal = AbortSignal.any([this.#signal, this.#connection.signal]);
    stream(this.#selector, { retained: this.#retained }, listener, signal);
    this.#draw();
  }

  /** @param {import("../shapes.js").Notice} notice */
  #notice({ kind, topic, text, missed }) {
    const isOwn = topic === this.#selector;
    this.#missed += missed ?? 0;
    if (isOwn && !["missed", "closing"].includes(kind)) this.#state = "Ended";
    if (!isOwn) this.#note(`${topic}: ${text}`);
    else if (!missed) this.#note(text);
  }

  /** How old the last message was when it came, unless the stream has caught up since. */
  #behindMs() {
    const [last, nowMs] = [this.#last, brokerNowMs()];
    if (!last || nowMs === null) return 0;
    const sinceMs = Date.now() - last.atMs;
    // A retained message has no time.
    last.timestamp ??= JSON.parse(last.json).timestamp ?? Infinity;
    return sinceMs > QUIET_MS ? 0 : nowMs - sinceMs - (last.timestamp ?? Infinity) / 1e6;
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
    remember({ retained: 1 });
    this.#note("The retained messages follow, and then what is published next.");
    this.#connect();
  }

  #skip() {
    this.#waiting.take();
    this.#note("Skipped to the newest message. Those between are not shown.");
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
    return messageLine(message, message.topic !== this.#selector);
  }

  #draw() {
    const [paused, held] = [this.#paused, this.#paused || this.#pointedAt];
    if (!held) this.#addLines();
    const live = this.#state === "Live";
    const behindMs = this.#behindMs();
    const behind = live && behindMs > BEHIND_MS;
    const state = live && held ? "Paused" : behind ? "Behind" : this.#state;
    const tone = state === "Stopped" ? "bad" : state === "Live" ? "good" : "warn";
    const lateness = behind ? ` · ${age(behindMs / 1000)} late` : "";
    const partial = this.#received > MOST_LINES ? ", the newest shown" : "";
    patch(
      this.#bar,
      h("strong", { class: `dot ${tone}`, role: "status" }, state),
      h("span", { class: "grow" }, muted(plural(this.#received, "message") + partial + lateness)),
      h(
        "div",
        { class: "row" },
        button(paused ? "Resume" : "Pause", () => this.#pause(!paused), {
          icon: paused ? "play" : "pause",
        }),
        button("Show retained", () => this.#showRetained()),
        button("Clear", () => this.#clear()),
        state === "Stopped" && button("Try again", () => this.#connect()),
        behind && button("Skip to the newest", () => this.#skip()),
      ),
    );
    const missed =
      this.#missed > 0 &&
      banner(`The broker skipped ${count(this.#missed)} more for this page.`, "warn");
    // A screen reader would read an alert out at each change of the count.
    if (missed) missed.removeAttribute("role");
    if (!this.#pointedAt)
      patch(this.#problems, Boolean(this.#error) && failure(this.#error), missed);
    patch(this.#rest, live && !this.#lines.firstChild && this.#waitingState());
  }

  #waitingState() {
    const command = `curl ${curlLogin()}-N ${quoted(`${location.origin}${topicPath(this.#selector)}/events`)}`;
    const advice = "What is published from now on appears here. A terminal can watch too:";
    return empty("live", "Waiting for messages", advice, h("code", {}, command));
  }
}

/** @type {(selector: string, signal: AbortSignal, parameters: URLSearchParams) => HTMLElement} */
export const watch = (selector, signal, parameters) =>
  new Watch(selector, signal, parameters.has("retained")).element;

/** @type {import("../route.js").View} */
export function watchView(main, parameters, signal) {
  const pattern = parameters.get("pattern") || "#";
  main.append(
    heading(
      `Watching ${visible(pattern)}`,
      "Messages of every topic that matches, now or later.",
      session.may.subscribe && button("Another pattern", askForPattern, { icon: "live" }),
      session.may.publish &&
        button("Retain a message", () => askToRetain(pattern.replace(/(?<=^|\/)[+#](\/.*)?$/, ""))),
    ),
    watch(pattern, signal, parameters),
  );
}
