// Pages through the messages that a topic has stored.

import * as api from "../api.js";
import { count, plural } from "../format.js";
import { h, patch } from "../ui/dom.js";
import { input, select } from "../ui/fields.js";
import { banner, button, empty, failure, loading } from "../ui/parts.js";
import { pager } from "../ui/table.js";
import { messageLine } from "./message.js";

const PAGE_SIZE = 50;

/** @type {[string, string][]} Numbers are seconds before now. */
const STARTS = [
  ["oldest", "From the oldest"],
  ["60", "From a minute ago"],
  ["3600", "From an hour ago"],
  ["86400", "From a day ago"],
  ["time", "From a time"],
  ["offset", "From an offset"],
];

/**
 * @param {import("../shapes.js").Topic} topic
 * @param {AbortSignal} signal
 */
export function browse({ id, partitions = 1 }, signal) {
  /** @type {[string, string][]} */
  const numbers = Array.from({ length: partitions }, (_, index) => [
    String(index),
    `Partition ${index}`,
  ]);
  const partition = select("Partition", [["", "All partitions"], ...numbers], "", restart);
  const start = select("Start", STARTS, "oldest", restart);
  const time = input({ type: "datetime-local", step: 1, "aria-label": "Time" });
  const offset = input({ type: "number", min: 0, value: 0, "aria-label": "Offset" });
  time.onchange = offset.onchange = restart;
  const problem = h("div");
  const body = h("div", {}, loading());
  const footer = h("div");
  /** @type {api.Query[]} Where each page so far began, the one shown last. */
  let trail = [];
  let request = new AbortController();

  function firstPage() {
    if (start.value === "offset") return { offset: offset.value || 0 };
    const sinceMs =
      start.value === "time" ? Date.parse(time.value) : Date.now() - 1000 * Number(start.value);
    return sinceMs > 0 ? { since: new Date(sinceMs).toISOString() } : { offset: "earliest" };
  }

  function restart() {
    time.hidden = start.value !== "time";
    offset.hidden = start.value !== "offset";
    load([firstPage()]);
  }

  /** @param {api.Query[]} pages */
  async function load(pages) {
    request.abort();
    request = new AbortController();
    const mine = AbortSignal.any([signal, request.signal]);
    try {
      const query = { ...pages.at(-1), partition: partition.value || undefined, limit: PAGE_SIZE };
      const reading = await api.read(id, query, mine);
      // An answer also ends at a size, so only a further read tells whether this page is the last.
      const further = await api.read(
        id,
        { partition: query.partition, offset: reading.next, limit: 1 },
        mine,
      );
      trail = pages;
      show(reading, further.messages.length > 0);
    } catch (error) {
      if (mine.aborted) return;
      body.querySelector(".loading")?.remove();
      patch(problem, failure(error));
    }
  }

  /** @type {(reading: import("../shapes.js").Reading, more: boolean) => void} */
  function show({ messages, next, gaps = [] }, more) {
    const removed = gaps.map(
      (gap) => `partition ${gap.partition} now begins at ${count(gap.earliest)}`,
    );
    patch(
      problem,
      removed.length > 0 &&
        banner(`Retention has removed messages: ${removed.join(", ")}.`, "warn"),
    );
    patch(
      body,
      messages.length
        ? h(
            "ol",
            { class: "messages", "aria-label": "Messages, oldest first" },
            ...messages.map((each) => messageLine(each, Boolean(each.topic))),
          )
        : empty(
            "storage",
            "No messages here",
            "Publish one, or choose an earlier start or another partition.",
          ),
    );
    const summary = `Page ${trail.length} · ${plural(messages.length, "message")}${more ? "" : " · the end"}`;
    const previous = trail.length > 1 && (() => turn(trail.slice(0, -1)));
    patch(footer, pager(summary, previous, more && (() => turn([...trail, { offset: next }]))));
  }

  /** @param {api.Query[]} pages */
  function turn(pages) {
    load(pages);
    scrollTo(0, 0);
  }

  restart();
  const again = button("Refresh", () => (trail.length > 1 ? load(trail) : restart()));
  const bar = h(
    "div",
    { class: "bar" },
    partitions > 1 && partition,
    start,
    time,
    offset,
    h("span", { class: "grow wide" }),
    again,
  );
  return h("section", { class: "card" }, bar, problem, body, footer);
}
