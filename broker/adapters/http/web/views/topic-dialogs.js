// The dialogs that create, delete, watch and publish on topics.

import * as api from "../api.js";
import { visible } from "../format.js";
import { href } from "../route.js";
import { isConfined } from "../session.js";
import { ask, askToDelete } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { field, input, select, textarea } from "../ui/fields.js";

export function askToCreateTopic() {
  const id = input({ required: true, placeholder: "orders" });
  const partitions = input({ type: "number", required: true, min: 1, value: 3 });
  const retention = input({ required: true, value: "30d" });
  const partitionsField = field("Partitions", partitions, "Order holds within each.");
  /** @type {[string, string][]} */
  const kinds = [
    ["durable", "Durable: replicated, on disk"],
    ["memory", "Memory: dies with this broker"],
  ];
  const storage = select("Storage", kinds, "durable", (kind) => {
    partitionsField.hidden = partitions.disabled = kind === "memory";
    retention.defaultValue = kind === "memory" ? "60s" : "30d";
  });
  ask({
    title: "New topic",
    verb: "Create",
    body: [
      field("Name", id),
      field("Storage", storage, "A live topic is made by the client that uses it."),
      h(
        "div",
        { class: "fields" },
        partitionsField,
        field("Retention", retention, "Such as 90s, 12h or 30d."),
      ),
    ],
    async action() {
      const settings = { retention: retention.value };
      let isNew = true;
      if (storage.value === "memory") await api.createMemoryTopic(id.value, settings);
      else
        isNew = await api.createDurableTopic(id.value, {
          ...settings,
          partitions: partitions.valueAsNumber,
        });
      location.hash = href("topic", { id: id.value });
      return isNew
        ? `Created ${visible(id.value)}`
        : `${visible(id.value)} already exists, with these settings`;
    },
  });
}

/** @param {string} id */
export function askToDeleteTopic(id) {
  askToDelete("topic", id, "Its messages and groups are removed from every broker.", async () => {
    await api.deleteTopic(id);
    location.hash = href("topics");
  });
}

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

export function askToRetain() {
  const id = input({ required: true, placeholder: "plant/oven/mode" });
  const text = textarea({ rows: 5 });
  ask({
    title: "Retain a message",
    verb: "Retain",
    body: [
      field("Topic", id),
      field("Message", text, "It is published, and kept for later subscribers. An empty one clears."),
    ],
    async action() {
      await api.retain(id.value.trim(), { message: text.value });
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
      location.hash = href("watch", { pattern: pattern.value });
      return "";
    },
  });
  pattern.select();
}

/**
 * @param {string} text
 * @returns {[string, string][]}
 */
function parseHeaders(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  return lines.map((line) => {
    const colon = line.indexOf(":");
    if (colon < 1) throw new Error(`The header "${line}" is not written as name: value`);
    return [line.slice(0, colon).trim(), line.slice(colon + 1).trim()];
  });
}

const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/**
 * @param {string} id
 * @param {{ target?: string, keyLabel?: string }} [words]
 */
export function askToPublish(id, { target = id, keyLabel = "Key" } = {}) {
  const text = textarea({ rows: 5 });
  const key = input({ placeholder: "optional" });
  const headers = textarea({ rows: 2, placeholder: "name: value" });
  // Sending the same again after a lost answer must not publish it twice.
  let attempt = { content: "", key: "" };
  ask({
    title: `Publish to ${visible(target)}`,
    verb: "Publish",
    body: [
      field("Message", text),
      field(keyLabel, key),
      field("Headers", headers, "One on each line."),
    ],
    async action() {
      const pairs = parseHeaders(headers.value);
      const message = {
        message: text.value,
        key: key.value || undefined,
        headers: pairs.length ? pairs : undefined,
      };
      const content = JSON.stringify(message);
      if (content !== attempt.content) attempt = { content, key: randomKey() };
      const { partition, offset } = await api.publish(id, message, attempt.key);
      return typeof offset === "number"
        ? `Published at offset ${offset} of partition ${partition}`
        : "Published";
    },
  });
}
