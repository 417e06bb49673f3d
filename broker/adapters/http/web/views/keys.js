// A compacted topic's keys with their present values, and the dialogs that set and delete one.

import * as api from "../api.js";
import { count, moment, plural, visible } from "../format.js";
import { remember } from "../route.js";
import { stream } from "../stream.js";
import { actions, figure, text } from "../ui/columns.js";
import { ask, askToDelete } from "../ui/dialog.js";
import { h, patch } from "../ui/dom.js";
import { field, input, nameIn, search, textarea } from "../ui/fields.js";
import { banner, button, empty, failure, iconButton, name } from "../ui/parts.js";
import { pagedTable } from "../ui/table.js";
import { excerpt, showInFull } from "./message.js";

/** @import { Message, Topic } from "../shapes.js" */

/** Reading stops at either. */
const MOST_KEYS = 1000;
const MOST_CHARACTERS = 16_000_000;
const DRAW_MS = 250;

/**
 * A change holds only if nobody else has written the key since it was shown.
 * @type {(id: string, present?: Message) => void}
 */
function askToSet(id, present) {
  const given = typeof present?.key === "string" ? present.key : "";
  const key = input({ required: true, value: given, readonly: Boolean(present) });
  const value = textarea({ rows: 5, autofocus: Boolean(present) });
  value.value = typeof present?.message === "string" ? present.message : "";
  ask({
    title: present ? "Change a value" : "New key",
    verb: "Set",
    body: [field("Key", key), field("Value", value)],
    async action() {
      const chosen = given || nameIn(key);
      await api.setKey(id, chosen, value.value, present?.offset).catch((error) => {
        if (!(error instanceof api.Refusal && error.status === 412)) throw error;
        throw new Error(
          present ? "Someone else has changed it meanwhile" : "It has a value already",
        );
      });
      return `Set ${visible(chosen)}`;
    },
  });
}

/** @type {(topic: Topic) => import("../ui/columns.js").Column<Message>[]} */
const columns = ({ id, may }) => [
  text("Key", ({ key }) => excerpt(key ?? "")),
  text(
    "Value",
    ({ message }) => excerpt(message ?? ""),
    ({ message }) => name(excerpt(message ?? ""), "mono"),
  ),
  figure("Written", ({ timestamp }) => timestamp, moment),
  actions((row) => {
    const key = may.publish && typeof row.key === "string" && row.key;
    const remove = () =>
      askToDelete("key", key || "", "Its value goes.", () => api.deleteKey(id, key || ""));
    return [
      button("Show", () => showInFull(row), { style: "quiet" }),
      key &&
        typeof row.message === "string" &&
        iconButton(`Change ${key}`, "edit", () => askToSet(id, row)),
      key && iconButton(`Delete ${key}`, "trash", remove),
    ];
  }),
];

/** @type {(topic: Topic, signal: AbortSignal, parameters: URLSearchParams) => HTMLElement} */
export function keys(topic, signal, parameters) {
  /** @param {Message} message */
  const identify = ({ key }) => JSON.stringify(key);
  const table = pagedTable({ label: "keys", columns: columns(topic), identify });
  const summary = h("span", { class: "muted total" });
  const problem = h("div");
  /** @type {Map<string, { message: Message, size: number }>} */
  let values = new Map();
  let isDrawn = false;
  let reading = new AbortController();

  /** @param {string} key Only this one, unless it is empty. */
  function follow(key) {
    reading.abort();
    reading = new AbortController();
    const mine = AbortSignal.any([signal, reading.signal]);
    [values, isDrawn] = [new Map(), false];
    let size = 0;
    /** @param {string} json */
    function take(json) {
      if (mine.aborted) return;
      /** @type {Message} */
      const message = JSON.parse(json);
      if (message.key === null) return;
      size -= values.get(identify(message))?.size ?? 0;
      values.delete(identify(message));
      isDrawn = false;
      if (message.message === null) return;
      if (values.size < MOST_KEYS && size < MOST_CHARACTERS) {
        size += json.length;
        return void values.set(identify(message), { message, size: json.length });
      }
      reading.abort();
      const cut = `Only the first ${count(values.size)} keys are shown, and they are not kept current. Find any other by its name.`;
      patch(problem, banner(cut, "warn"));
    }
    /** @type {import("../stream.js").Listener} */
    const listener = {
      opened: () => patch(problem),
      message: take,
      notice: () => {},
      broken: () => patch(problem, banner("The values may be out of date. Trying again…", "warn")),
      refused: (error) => patch(problem, failure(error)),
      ended: () => patch(problem),
    };
    stream(topic.id, { offset: "present", key: key || undefined }, listener, mine);
  }

  function draw() {
    if (isDrawn) return;
    isDrawn = true;
    const none = empty("search", "No values", "A key appears here as soon as it has one.");
    table.show(
      Array.from(values.values(), ({ message }) => message),
      none,
    );
    patch(summary, plural(values.size, "key"));
  }

  const timer = setInterval(draw, DRAW_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  const wanted = parameters.get("key") ?? "";
  follow(wanted);
  const box = search("Find a key by its whole name", wanted, (key) => {
    remember({ key });
    follow(key);
  });
  const create = topic.may.publish && button("New key", () => askToSet(topic.id), { icon: "plus" });
  const bar = h("div", { class: "bar" }, box, summary, create);
  return h("section", { class: "card" }, bar, problem, table.element);
}
