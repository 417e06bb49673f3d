// The dialogs that publish, retain and watch messages.

import * as api from "../api.js";
import { plural, visible } from "../format.js";
import { href } from "../route.js";
import { isConfined } from "../session.js";
import { ask } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { field, input, linesIn, nameIn, textarea } from "../ui/fields.js";

/** @import { NewMessage, Place } from "../shapes.js" */

/** Has a `published` event for each message that this page has stored, with its place as the detail. */
export const publications = new EventTarget();

/** @param {string} id */
export function askToClearRetained(id) {
  ask({
    title: `Clear the retained message of ${visible(id)}`,
    verb: "Clear",
    body: [h("p", {}, "Present subscribers get an empty message, and later ones get none.")],
    async action() {
      await api.clearRetained(id);
      return "Cleared";
    },
  });
}

/** @param {string} topic What the form begins with. */
export function askToRetain(topic) {
  const id = input({ required: true, placeholder: "plant/oven/mode", value: topic });
  const text = textarea({ rows: 5 });
  ask({
    title: "Retain a message",
    verb: "Retain",
    body: [
      field("Topic", id),
      field(
        "Message",
        text,
        "It is published, and kept for later subscribers. An empty one clears.",
      ),
    ],
    async action() {
      await api.retain(nameIn(id), { message: text.value });
      return text.value ? "Retained" : "Cleared";
    },
  });
}

export function askForPattern() {
  const pattern = input({ required: true, value: isConfined() ? "" : "#" });
  ask({
    title: "Watch a pattern",
    verb: "Watch",
    body: [
      field(
        "Pattern",
        pattern,
        `+ stands for one level and # for all the rest, as in plant/+/heat or plant/#.${isConfined() ? " One of your rights must cover all of it." : ""}`,
      ),
    ],
    async action() {
      location.hash = href("watch", { pattern: nameIn(pattern) });
      return "";
    },
  });
  pattern.select();
}

/** @type {(line: string) => [string, string]} */
function parseHeader(line) {
  // The broker's own names start with a colon.
  const colon = line.indexOf(":", 1);
  if (colon < 0) throw new Error(`The header "${line}" is not written as name: value`);
  return [line.slice(0, colon).trim(), line.slice(colon + 1).trim()];
}

const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/**
 * @param {{ target: string, keyLabel: string, delayHint: string | false }} words
 * @param {(message: NewMessage, idempotencyKey: string) => Promise<string | Error>} send An error that it
 *   returns is the broker's last word, and keeps the form open.
 */
function askForMessage({ target, keyLabel, delayHint }, send) {
  const text = textarea({ rows: 5 });
  const key = input({ placeholder: "optional" });
  const delay = input({ placeholder: "optional, such as 30s" });
  const headers = textarea({ rows: 2, placeholder: "name: value" });
  // Sending the same again after a lost answer must not publish it twice.
  let attempt = { content: "", key: "" };
  ask({
    title: `Publish to ${visible(target)}`,
    verb: "Publish",
    body: [
      field("Message", text),
      h(
        "div",
        { class: "fields" },
        field(keyLabel, key),
        delayHint && field("Delay", delay, delayHint),
      ),
      field("Headers", headers, "One on each line."),
    ],
    async action() {
      const pairs = linesIn(headers).map(parseHeader);
      const message = {
        message: text.value,
        key: key.value.trim() || undefined,
        delay: delay.value.trim() || undefined,
        headers: pairs.length ? pairs : undefined,
      };
      const content = JSON.stringify(message);
      if (content !== attempt.content) attempt = { content, key: randomKey() };
      const outcome = await send(message, attempt.key);
      attempt.content = "";
      if (outcome instanceof Error) throw outcome;
      return outcome;
    },
  });
}

/** @type {(id: string, options: { target?: string, isStored: boolean }) => void} */
export function askToPublish(id, { target = id, isStored }) {
  const delayHint = isStored && "Only queues hold it back.";
  askForMessage({ target, keyLabel: "Key", delayHint }, async (message, key) => {
    const { partition, offset } = await api.publish(id, message, key);
    if (partition === undefined || offset === undefined) return "Published";
    /** @type {Place} */
    const detail = { partition, offset };
    publications.dispatchEvent(new CustomEvent("published", { detail }));
    return `Published at offset ${offset} of partition ${partition}`;
  });
}

/** @param {import("../shapes.js").Exchange} exchange */
export function askToRoute({ host, name, delayed }) {
  const delayHint = delayed ? "It is routed after this time." : "The queues hold it back.";
  askForMessage({ target: name, keyLabel: "Routing key", delayHint }, async (message, key) => {
    const routed = await api.route(host, name, message, key);
    if (routed.delayed)
      return `${visible(name)} holds the message, and will route it when it is due`;
    if (routed.queues) return `Published to ${plural(routed.queues, "queue")}`;
    return new Error(`No queue took the message, since no binding of ${name} matches it`);
  });
}
