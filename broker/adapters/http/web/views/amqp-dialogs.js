// The dialogs that create and delete queues, exchanges and bindings.

import * as api from "../api.js";
import { visible } from "../format.js";
import { current, href } from "../route.js";
import { ask, askToDelete } from "../ui/dialog.js";
import { checkbox, field, input, nameIn, select } from "../ui/fields.js";

/** @type {[string, string][]} */
const TYPES = [
  ["direct", "Direct: by the exact routing key"],
  ["topic", "Topic: by a pattern of keys"],
  ["fanout", "Fanout: to every bound queue"],
];
const DURABLE = "Durable: it outlasts a restart";

/** @param {string} shown The virtual host of the list. */
function hostField(shown) {
  const box = input({ required: true, value: shown || "/" });
  const value = () => box.value.trim().replace(/^\/$/, "");
  return {
    element: field("Virtual host", box, "One exists as soon as something is declared in it."),
    value,
    /** Goes to the list that has what was made. */
    follow() {
      if (value() !== shown) location.hash = href(current().path, { host: value() });
    },
  };
}

/** @param {string} shownHost */
export function askToCreateQueue(shownHost) {
  const box = input({ required: true, placeholder: "jobs" });
  const [host, durable] = [hostField(shownHost), checkbox(DURABLE, true)];
  ask({
    title: "New queue",
    verb: "Create",
    body: [field("Name", box), host.element, durable.label],
    async action() {
      const name = nameIn(box);
      await api.createQueue(host.value(), name, { durable: durable.box.checked });
      host.follow();
      return `Declared ${visible(name)}`;
    },
  });
}

/** @param {string} shownHost */
export function askToCreateExchange(shownHost) {
  const box = input({ required: true, placeholder: "events" });
  const type = select("Type", TYPES, "direct", () => {});
  const [host, durable] = [hostField(shownHost), checkbox(DURABLE, true)];
  const delayed = checkbox("Delayed: it holds a message for the time in x-delay", false);
  ask({
    title: "New exchange",
    verb: "Create",
    body: [field("Name", box), field("Type", type), host.element, durable.label, delayed.label],
    async action() {
      const name = nameIn(box);
      await api.createExchange(host.value(), name, {
        type: type.value,
        durable: durable.box.checked,
        delayed: delayed.box.checked,
      });
      host.follow();
      return `Declared ${visible(name)}`;
    },
  });
}

/** @param {{ host: string, exchange?: string, queue?: string }} given */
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
      const binding = { exchange: nameIn(exchange), queue: nameIn(queue), key: key.value.trim() };
      await api.bind(given.host, binding);
      return `Bound ${visible(binding.queue)} to ${visible(binding.exchange)}`;
    },
  });
}

/** @type {(host: string, name: string) => void} */
export const askToDeleteQueue = (host, name) =>
  askToDelete("queue", name, "Its messages and bindings go with it.", () =>
    api.deleteQueue(host, name),
  );

/** @param {import("../shapes.js").Exchange} exchange */
export function askToDeleteExchange({ host, name, delayed }) {
  const lost = `Its bindings${delayed ? " and delayed messages" : ""} go with it. The queues stay.`;
  askToDelete("exchange", name, lost, () => api.deleteExchange(host, name));
}

/** @type {(host: string, binding: import("../shapes.js").Binding) => void} */
export function askToUnbind(host, binding) {
  const name = `${binding.exchange} → ${binding.queue}${binding.key && ` (${binding.key})`}`;
  askToDelete("binding", name, "The queue keeps the messages that it has.", () =>
    api.unbind(host, binding),
  );
}
