// The dialogs that create and delete queues, exchanges and bindings.

import * as api from "../api.js";
import { visible } from "../format.js";
import { ask, askToDelete } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { field, input, select } from "../ui/fields.js";

/** @type {[string, string][]} */
const TYPES = [
  ["direct", "Direct: by the exact routing key"],
  ["topic", "Topic: by a pattern of keys"],
  ["fanout", "Fanout: to every bound queue"],
];

function durability() {
  const box = input({ type: "checkbox", checked: true });
  return { box, label: h("label", { class: "row" }, box, "Durable: it outlasts a restart") };
}

export function askToCreateQueue() {
  const name = input({ required: true, placeholder: "jobs" });
  const durable = durability();
  ask({
    title: "New queue",
    verb: "Create",
    body: [field("Name", name), durable.label],
    async action() {
      await api.createQueue(name.value, { durable: durable.box.checked });
      return `Declared ${visible(name.value)}`;
    },
  });
}

export function askToCreateExchange() {
  const name = input({ required: true, placeholder: "events" });
  const type = select("Type", TYPES, "direct", () => {});
  const durable = durability();
  ask({
    title: "New exchange",
    verb: "Create",
    body: [field("Name", name), field("Type", type), durable.label],
    async action() {
      await api.createExchange(name.value, { type: type.value, durable: durable.box.checked });
      return `Declared ${visible(name.value)}`;
    },
  });
}

/** @param {{ exchange?: string, queue?: string }} given */
export function askToBind(given) {
  const exchange = input({ required: true, value: given.exchange });
  const queue = input({ required: true, value: given.queue });
  const key = input({});
  ask({
    title: "New binding",
    verb: "Bind",
    body: [
      field("Exchange", exchange),
      field("Queue", queue),
      field("Routing key", key, "At a topic exchange, * stands for one word and # for any number."),
    ],
    async action() {
      await api.bind({ exchange: exchange.value, queue: queue.value, key: key.value });
      return `Bound ${visible(queue.value)} to ${visible(exchange.value)}`;
    },
  });
}

/** @param {string} name */
export const askToDeleteQueue = (name) =>
  askToDelete("queue", name, "Its messages and bindings go with it.", () => api.deleteQueue(name));

/** @param {string} name */
export const askToDeleteExchange = (name) =>
  askToDelete("exchange", name, "Its bindings go with it. The queues stay.", () =>
    api.deleteExchange(name),
  );

/** @param {import("../shapes.js").Binding} binding */
export function askToUnbind(binding) {
  const name = `${binding.exchange} → ${binding.queue}${binding.key && ` (${binding.key})`}`;
  askToDelete("binding", name, "The queue keeps the messages that it has.", () =>
    api.unbind(binding),
  );
}
