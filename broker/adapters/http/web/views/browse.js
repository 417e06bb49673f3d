// Pages through the messages that a topic has stored. The address holds the place.

import * as api from "../api.js";
import { count, plural } from "../format.js";
import { onRefresh, poll } from "../poll.js";
import { remember } from "../route.js";
import { h, patch } from "../ui/dom.js";
import { input, select } from "../ui/fields.js";
import { reportIn } from "../ui/list.js";
import { banner, empty, loading } from "../ui/parts.js";
import { pager } from "../ui/table.js";
import { publications } from "./message-dialogs.js";
import { messageLine } from "./message.js";

/** @import { Place, Reading, Topic } from "../shapes.js" */

const PAGE_SIZE = 50;

/** @type {[string, string][]} Numbers are seconds before now. */
const STARTS = [
  ["", "From the oldest"],
  ["60", "From a minute ago"],
  ["3600", "From an hour ago"],
  ["86400", "From a day ago"],
  ["time", "From a time"],
  ["offset", "From an offset"],
];

/**
 * The fields that say where to begin.
 * @param {number} partitions
 * @param {URLSearchParams} given
 * @param {() => void} changed
 */
function startFields(partitions, given, changed) {
  /** @type {[string, string][]} */
  const numbers = Array.from({ length: partitions }, (_, index) => [
    String(index),
    `Partition ${index}`,
  ]);
  const value = (/** @type {string} */ name) => given.get(name) ?? "";
  const fields = {
    partition: select(
      "Partition",
      [["", "All partitions"], ...numbers],
      value("partition"),
      changed,
    ),
    start: select("Start", STARTS, value("start"), changed),
    time: input({ type: "datetime-local", step: 1, "aria-label": "Time", value: value("time") }),
    offset: input({ type: "number", min: 0, "aria-label": "Offset", value: value("offset") || 0 }),
    key: input({
      placeholder: "Only this key",
      "aria-label": "Only this key",
      value: value("key"),
    }),
  };
  fields.partition.hidden = partitions === 1;
  fields.time.onchange = fields.offset.onchange = fields.key.onchange = changed;
  return fields;
}

/**
 * Where the first page begins, or what the user has yet to give.
 * @param {ReturnType<typeof startFields>} fields
 * @returns {api.Query | string}
 */
function firstPage({ start, time, offset }) {
  if (!start.value) return { offset: "earliest" };
  if (start.value === "offset")
    return /^\d{1,15}$/.test(offset.value)
      ? { offset: offset.value }
      : "Give a whole number, from 0";
  const sinceMs =
    start.value === "time" ? Date.parse(time.value) : Date.now() - 1000 * Number(start.value);
  if (Number.isNaN(sinceMs)) return "Give the whole date and time";
  return { since: new Date(Math.min(Math.max(sinceMs, 0), 9e12)).toISOString() };
}

/** @param {Reading} reading */
function messageList({ messages }) {
  if (!messages.length)
    return empty("storage", "No messages here", "Choose an earlier start, or another partition.");
  const lines = messages.map((each) => messageLine(each, Boolean(each.topic)));
  return h("ol", { class: "messages", "aria-label": "Messages, oldest first" }, ...lines);
}

/** @param {Reading} reading */
function gapWarning({ gaps = [] }) {
  const all = gaps.map((gap) => `partition ${gap.partition} now begins at ${count(gap.earliest)}`);
  return all.length > 0 && banner(`Retention has removed messages: ${all.join(", ")}.`, "warn");
}

/** @type {(topic: Topic, signal: AbortSignal, parameters: URLSearchParams) => HTMLElement} */
export function browse({ id, partitions = 1 }, signal, parameters) {
  const fields = startFields(partitions, parameters, () => go([]));
  const problem = h("div", {}, loading());
  const body = h("div");
  const footer = h("div");
  /** @type {string[]} Where each page after the first begins. An address alone knows only the last. */
  let trail = history.state?.trail ?? parameters.getAll("at");
  /** @type {api.Query | string} */
  let first = "";
  /** @type {{ reading: Reading, more: boolean } | null} */
  let shown = null;
  /** @type {Place | null} A message to go to, unless this page has it. */
  let wanted = null;

  /** @param {string[]} pages */
  function go(pages) {
    const { partition, start, time, offset, key } = fields;
    time.hidden = start.value !== "time";
    offset.hidden = start.value !== "offset";
    if (!pages.length || !first) first = firstPage(fields);
    [trail, shown] = [pages, null];
    const used = Object.entries({ partition, start, time, offset, key }).map(([name, field]) => [
      name,
      field.hidden ? "" : field.value.trim(),
    ]);
    remember({ ...Object.fromEntries(used), at: trail.at(-1) ?? "" }, { trail });
    reload();
  }

  /**
   * A page is read again only once it has grown, since reads count as deliveries.
   * @param {AbortSignal} round
   */
  async function load(round) {
    if (typeof first === "string") return first;
    /** @param {api.Query} query */
    const read = (query) => {
      const [partition, key] = [fields.partition.value, fields.key.value.trim()];
      return api.read(
        id,
        { ...query, partition: partition || undefined, key: key || undefined },
        round,
      );
    };
    // An answer also ends at a size, so only a further read tells whether a page is the last.
    const hasMore = async (/** @type {Reading} */ { next }) =>
      (await read({ offset: next, limit: 1 })).messages.length > 0;
    if (shown && (shown.more || !(await hasMore(shown.reading)))) return shown;
    const start = trail.length ? { offset: trail.at(-1) } : first;
    const reading = await read({ ...start, limit: PAGE_SIZE });
    return { reading, more: await hasMore(reading) };
  }

  /** @param {Awaited<ReturnType<typeof load>>} page */
  function show(page) {
    if (typeof page === "string") {
      [problem, footer].forEach((part) => patch(part));
      return patch(body, empty("search", page, "The messages from there on appear here."));
    }
    const { reading, more } = page;
    patch(problem, gapWarning(reading));
    if (page === shown) return;
    shown = page;
    if (wanted && reveal(wanted, reading)) return;
    patch(body, messageList(reading));
    const summary = `${plural(reading.messages.length, "message")}${more ? "" : " · the end"}`;
    const previous = trail.length > 0 && (() => turn(trail.slice(0, -1)));
    patch(footer, pager(summary, previous, more && (() => turn([...trail, reading.next]))));
  }

  /**
   * Answers whether that takes another page.
   * @type {(place: Place, reading: Reading) => boolean}
   */
  function reveal({ partition, offset }, { messages }) {
    wanted = null;
    if (messages.some((each) => each.partition === partition && each.offset === offset))
      return false;
    fields.partition.value = partitions > 1 ? String(partition) : "";
    [fields.start.value, fields.offset.value, fields.key.value] = ["offset", String(offset), ""];
    go([]);
    return true;
  }

  /** @param {string[]} pages */
  function turn(pages) {
    go(pages);
    scrollTo(0, 0);
  }

  /** @param {Event} event */
  function published(event) {
    wanted = /** @type {CustomEvent<Place>} */ (event).detail;
    go(trail);
  }

  // Ahead of the poll, so that it reads the page again after a trim.
  onRefresh(() => (shown = null), signal);
  const reload = poll(signal, load, show, reportIn(problem));
  publications.addEventListener("published", published, { signal });
  go(trail);
  const bar = h("div", { class: "bar" }, ...Object.values(fields));
  return h("section", { class: "card" }, bar, problem, body, footer);
}
