// Shows a message: as one line in a list, and in full.

import * as api from "../api.js";
import { metrics, ownHeader } from "../decoding.js";
import { bytes, count, moment, visible } from "../format.js";
import { inform } from "../ui/dialog.js";
import { h, patch } from "../ui/dom.js";
import { badge, button, facts, muted } from "../ui/parts.js";
import { askToClearRetained } from "./message-dialogs.js";

/** @import { Data, Message } from "../shapes.js" */

const LINE_LENGTH = 240;
/** Laying out more text than this would stall the page. */
const FULL_LENGTH = 65_536;
const MOST_HEADERS = 100;

/** @param {number[]} data */
const hex = (data) => data.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");

/** @type {(data: Data, length?: number, kept?: string) => string} */
export function excerpt(data, length = LINE_LENGTH, kept = "") {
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

/**
 * The broker's own headers in words, and the others as their writer named them.
 * @param {Message} message
 */
function headersOf({ headers = [] }) {
  const all = Array.isArray(headers) ? headers : Object.entries(headers);
  /** @type {[[string, string][], [string, HTMLElement][]]} */
  const [own, others] = [[], []];
  for (const [name, value] of all.slice(0, MOST_HEADERS)) {
    const decoded = ownHeader(name, value);
    const shown = value === null ? muted("(null)") : h("code", {}, excerpt(value, 1000));
    if (decoded) own.push([decoded[0], excerpt(decoded[1], 1000)]);
    else others.push([visible(name.replace(/^:user:/, "")), shown]);
  }
  return { own, others, leftOut: all.length - MOST_HEADERS };
}

/** @param {Message} message */
const decodedData = ({ topic, message }) => (topic === "_metrics" ? metrics(message ?? "") : null);

/** @param {Message} shown */
export function showInFull(shown) {
  const { topic, partition, offset, key, timestamp, created, publisher, retained } = shown;
  const [message, decoded] = [shown.message ?? "", decodedData(shown)];
  const { own, others, leftOut } = headersOf(shown);
  const form = typeof message === "string" || decoded ? "" : ", not UTF-8: shown in hexadecimal";
  const about = facts([
    ["Topic", topic && visible(topic)],
    ["Time", !retained && moment(timestamp)],
    ["Created", created !== undefined && moment(created)],
    ["Publisher", !retained && visible(publisher)],
    ["Position", offset !== undefined && `Partition ${partition}, offset ${count(offset)}`],
    ["Key", key && h("code", {}, excerpt(key, 1000))],
    ["Size", shown.message === null ? "None: the value is null" : bytes(blob(message).size) + form],
    ...own,
  ]);
  const body = h("pre", { tabindex: 0 });
  const tools = h("div", { class: "row" });
  const pretty = indented(decoded ?? message);
  let [isRaw, mayClear] = [false, false];

  /** @param {boolean} raw */
  function show(raw) {
    isRaw = raw;
    patch(body, excerpt(raw ? message : (pretty ?? message), FULL_LENGTH, "\n\t"));
    patch(
      tools,
      h("h3", { class: "grow" }, "Data"),
      pretty && button(raw ? "Indent" : "Show as sent", () => show(!raw), { style: "quiet" }),
      button("Save", () => save(message), { style: "quiet" }),
      mayClear &&
        topic &&
        button("Clear retained", () => askToClearRetained(topic), { style: "quiet" }),
    );
  }

  show(false);
  if (retained && topic) {
    const offer = (/** @type {import("../shapes.js").Rights} */ { publish }) => {
      mayClear = publish;
      show(isRaw);
    };
    api.rights(topic).then(offer, () => {});
  }
  inform(
    "Message",
    about,
    others.length > 0 && h("div", {}, h("h3", {}, "Headers"), facts(others)),
    leftOut > 0 && muted(`${count(leftOut)} more headers are not shown.`),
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
  const { topic = "", partition, offset, key, timestamp, publisher = "" } = message;
  const data = decodedData(message) ?? message.message;
  const delay = headersOf(message).own.find(([label]) => label === "Delay")?.[1];
  const position = { class: "position", title: `Partition ${partition}, offset ${offset}` };
  const parts = [
    message.retained ? badge("retained") : h("time", {}, moment(timestamp)),
    offset !== undefined && h("span", position, `${partition}:${offset}`),
    withTopic && h("bdi", { class: "topic" }, visible(topic)),
    key && badge(excerpt(key, 40), "info"),
    delay && badge(`delay ${delay}`, "warn"),
    Array.isArray(data) && badge("hex"),
    h(
      "code",
      { class: "body" },
      data === null ? muted("(null)") : excerpt(data) || muted("(empty)"),
    ),
    h("bdi", { class: "publisher desktop" }, visible(publisher)),
  ];
  return h(
    "li",
    {},
    button(parts, () => showInFull(message)),
  );
}
