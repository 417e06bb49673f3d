// Shows a message: as one line in a list, and in full.

import { bytes, count, moment, visible } from "../format.js";
import { inform } from "../ui/dialog.js";
import { h, patch } from "../ui/dom.js";
import { badge, button, facts, muted } from "../ui/parts.js";
import { askToClearRetained } from "./topic-dialogs.js";

/** @import { Data, Message } from "../shapes.js" */

const LINE_LENGTH = 240;
/** Laying out more text than this would stall the page. */
const FULL_LENGTH = 65_536;
const MOST_HEADERS = 100;

/** @param {number[]} data */
const hex = (data) => data.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");

/** @type {(data: Data, length?: number, kept?: string) => string} */
function excerpt(data, length = LINE_LENGTH, kept = "") {
  const text =
    typeof data === "string" ? visible(data.slice(0, length), kept) : hex(data.slice(0, length));
  return data.length > length ? `${text}…` : text;
}

/** @param {Data} data */
const blob = (data) => new Blob([typeof data === "string" ? data : new Uint8Array(data)]);

/**
 * Indents a JSON object or array. It moves only white space, as parsing would round long numbers.
 * @param {Data} data
 */
function indented(data) {
  if (typeof data !== "string" || data.length > FULL_LENGTH || !/^\s*[[{]/.test(data)) return null;
  try {
    JSON.parse(data);
  } catch {
    return null;
  }
  let depth = 0;
  const newLine = (/** @type {number} */ step) => `\n${"  ".repeat(Math.min((depth += step), 20))}`;
  return data.replace(/"(?:[^"\\]|\\.)*"|\{\}|\[\]|[[\]{},:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    if (token === ",") return token + newLine(0);
    return token === ":" ? ": " : token.trim();
  });
}

/** @param {Data} data */
function save(data) {
  const url = URL.createObjectURL(blob(data));
  h("a", { href: url, download: typeof data === "string" ? "message.txt" : "message.bin" }).click();
  URL.revokeObjectURL(url);
}

/** @param {Message} message */
function showInFull({
  topic,
  partition,
  offset,
  key,
  message,
  timestamp,
  publisher,
  headers = [],
  retained,
}) {
  const pairs = Array.isArray(headers) ? headers : Object.entries(headers);
  const about = facts([
    ["Topic", topic && visible(topic)],
    ["Time", !retained && moment(timestamp)],
    ["Publisher", !retained && visible(publisher)],
    ["Position", offset !== undefined && `Partition ${partition}, offset ${count(offset)}`],
    ["Key", key && h("code", {}, excerpt(key, 1000))],
    [
      "Size",
      `${bytes(blob(message).size)}${typeof message === "string" ? "" : ", not UTF-8: shown in hexadecimal"}`,
    ],
  ]);
  const headerList = facts(
    pairs
      .slice(0, MOST_HEADERS)
      .map(([name, value]) => [visible(name), h("code", {}, excerpt(value, 1000))]),
  );
  const body = h("pre", { tabindex: 0 });
  const tools = h("div", { class: "row" });
  const pretty = indented(message);

  /** @param {boolean} raw */
  function show(raw) {
    patch(body, excerpt(raw ? message : (pretty ?? message), FULL_LENGTH, "\n\t"));
    patch(
      tools,
      h("h3", { class: "grow" }, "Data"),
      pretty && button(raw ? "Indent" : "Show as sent", () => show(!raw), { style: "quiet" }),
      button("Save", () => save(message), { style: "quiet" }),
      retained && topic && button("Clear retained", () => askToClearRetained(topic), { style: "quiet" }),
    );
  }

  show(false);
  inform(
    "Message",
    about,
    pairs.length > 0 && h("div", {}, h("h3", {}, "Headers"), headerList),
    pairs.length > MOST_HEADERS &&
      muted(`${count(pairs.length - MOST_HEADERS)} more headers are not shown.`),
    tools,
    body,
    (pretty ?? message).length > FULL_LENGTH &&
      muted("Only the beginning is shown. Save gives all of it."),
  );
}

/**
 * @param {Message} message
 * @param {boolean} [withTopic]
 */
export function messageLine(message, withTopic = false) {
  const { topic = "", partition, offset, key, message: data, timestamp, publisher = "" } = message;
  const position = { class: "position", title: `Partition ${partition}, offset ${offset}` };
  const parts = [
    message.retained ? badge("retained") : h("time", {}, moment(timestamp)),
    offset !== undefined && h("span", position, `${partition}:${offset}`),
    withTopic && h("bdi", { class: "topic" }, visible(topic)),
    key && badge(excerpt(key, 40), "info"),
    typeof data !== "string" && badge("hex"),
    h("code", { class: "body" }, excerpt(data) || muted("(empty)")),
    h("bdi", { class: "publisher wide" }, visible(publisher)),
  ];
  return h(
    "li",
    {},
    button(parts, () => showInFull(message)),
  );
}
