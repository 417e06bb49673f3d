// The dialogs that create, alter, trim and delete topics.

import * as api from "../api.js";
import { visible } from "../format.js";
import { href } from "../route.js";
import { isConfined } from "../session.js";
import { ask } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { checkbox, field, input, linesIn, nameIn, select, textarea } from "../ui/fields.js";

/** @import { Settings, Topic } from "../shapes.js" */

const MOST_PARTITIONS = 1024;
const MIB = 2 ** 20;

/** @param {Partial<Topic>} topic What the fields begin with. */
function settingsFields(topic) {
  const [least, size] = [topic.partitions ?? 1, topic.retentionBytes && topic.retentionBytes / MIB];
  const number = { type: "number", required: true, min: least, max: MOST_PARTITIONS };
  const partitions = input({ ...number, value: topic.partitions ?? 3 });
  const retention = input({ required: true, value: topic.retention ?? "30d" });
  const limit = input({ type: "number", min: 0, max: 2 ** 32, step: "any", value: size || "" });
  const capture = textarea({ rows: 2, placeholder: "plant/#" });
  capture.value = topic.capture?.join("\n") ?? "";
  const compact = checkbox("Compacted: it keeps each key's last message", topic.compact ?? false);
  const growth = topic.partitions ? "They can only be added." : "Order holds within each.";
  const ofDurable = h(
    "fieldset",
    { class: "stack" },
    h(
      "div",
      { class: "fields" },
      field("Partitions", partitions, growth),
      field("Size limit", limit, "MiB for each partition. Empty is none."),
    ),
    field("Capture", capture, "Topics or patterns whose messages it keeps too, one on each line."),
    compact.label,
  );
  return {
    body: [field("Retention", retention, "Such as 90s, 12h, 30d or forever."), ofDurable],
    retention,
    compact: compact.box,
    ofDurable,
    /** @returns {Required<Settings>} */
    read: () => ({
      partitions: partitions.valueAsNumber,
      retention: retention.value.trim(),
      retentionBytes: Math.ceil((limit.valueAsNumber || 0) * MIB),
      compact: compact.box.checked,
      capture: linesIn(capture),
    }),
  };
}

export function askToCreateTopic() {
  const box = input({ required: true, placeholder: "orders" });
  const fields = settingsFields({});
  /** @type {[string, string][]} */
  const kinds = [
    ["durable", "Durable: replicated, on disk"],
    ["memory", "Memory: dies with this broker"],
  ];
  function adapt() {
    const inMemory = storage.value === "memory";
    fields.ofDurable.hidden = fields.ofDurable.disabled = inMemory;
    fields.retention.defaultValue = inMemory ? "60s" : fields.compact.checked ? "forever" : "30d";
  }
  const storage = select("Storage", kinds, "durable", adapt);
  fields.compact.onchange = adapt;
  ask({
    title: "New topic",
    verb: "Create",
    body: [
      field("Name", box),
      field("Storage", storage, "A live topic is made by the client that uses it."),
      ...fields.body,
    ],
    async action() {
      const [id, settings] = [nameIn(box), fields.read()];
      if (/^[$_]/.test(id)) throw new Error("Names that start with $ or _ are the broker's own");
      let isNew = true;
      if (storage.value === "memory")
        await api.createMemoryTopic(id, { retention: settings.retention });
      else isNew = await api.createDurableTopic(id, settings);
      location.hash = href("topic", { id });
      return isNew
        ? `Created ${visible(id)}`
        : `${visible(id)} already exists, with these settings`;
    },
  });
}

/** @param {Topic} topic */
export function askToAlter(topic) {
  const fields = settingsFields(topic);
  /** @type {Record<string, unknown>} */
  const before = fields.read();
  const warning = "A shorter retention, a lower limit and compaction remove messages for good.";
  ask({
    title: `Settings of ${visible(topic.id)}`,
    verb: "Save",
    body: [...fields.body, h("p", { class: "muted" }, warning)],
    async action() {
      // What was left alone is not sent, as someone else may have changed it meanwhile.
      const changed = Object.entries(fields.read()).filter(
        ([name, value]) => JSON.stringify(value) !== JSON.stringify(before[name]),
      );
      if (!changed.length) return "Nothing was changed";
      await api.alterTopic(topic.id, Object.fromEntries(changed));
      return `Altered ${visible(topic.id)}`;
    },
  });
}

/** @param {string} id */
export function askToTrim(id) {
  const age = input({ required: true, placeholder: "7d" });
  ask({
    title: `Trim ${visible(id)}`,
    verb: "Trim",
    danger: true,
    body: [
      field("Older than", age, "Such as 12h or 7d. With 0s, all its messages go."),
      h("p", { class: "muted" }, "They go whether or not they were read. This cannot be undone."),
    ],
    async action() {
      const before = age.value.trim();
      // The broker would take a bare number for a time in 1970.
      if (!/^\d.*[a-z]$/i.test(before))
        throw new Error(`"${before}" is not a time such as 12h or 7d`);
      await api.trimTopic(id, before);
      return `Trimmed ${visible(id)}`;
    },
  });
}

/** @param {Topic} topic */
export function askToDeleteTopic({ id, exchange }) {
  const both = checkbox("It is also an exchange: delete that too, with its bindings", true);
  const kept = `It is also an exchange, which stays${isConfined() ? ": you may not delete it" : ""}.`;
  ask({
    title: "Delete this topic?",
    verb: "Delete",
    danger: true,
    body: [
      h("p", {}, h("code", {}, visible(id))),
      h(
        "p",
        { class: "muted" },
        "Its messages and groups are removed from every broker. This cannot be undone.",
      ),
      exchange && (exchange.may.delete ? both.label : h("p", {}, kept)),
    ],
    async action() {
      // The exchange goes first, since that can be repeated if the rest fails.
      if (exchange?.may.delete && both.box.checked)
        await api.deleteExchange(exchange.host, exchange.name);
      await api.deleteTopic(id);
      const left = (await api.topics({ id }).catch(() => null))?.items[0];
      location.hash = href("topics");
      if (!left) return `Deleted ${visible(id)}`;
      const why = left.exchange ? "it is an exchange" : "clients use it";
      return `Removed the messages of ${visible(id)}. It stays as a live topic while ${why}.`;
    },
  });
}
