// AMQP's queues, exchanges and bindings.

import * as api from "../api.js";
import { count, rate, visible } from "../format.js";
import { Rates } from "../rates.js";
import { href } from "../route.js";
import { isConfined } from "../session.js";
import { h } from "../ui/dom.js";
import { list } from "../ui/list.js";
import {
  amount,
  badge,
  button,
  empty,
  heading,
  iconButton,
  muted,
  name,
  tabs,
} from "../ui/parts.js";
import * as dialogs from "./amqp-dialogs.js";
import { topicLink } from "./cells.js";
import { askToPublish } from "./topic-dialogs.js";

/** @import { View } from "../route.js" */
/** @import { Exchange, Queue } from "../shapes.js" */

const TITLES = ["Queues", "Exchanges", "Bindings"];

/** @type {(title: string, about: string, noun: string, create: () => void) => HTMLElement[]} */
const top = (title, about, noun, create) => [
  heading(title, about, button(`New ${noun}`, create, { icon: "plus", style: "primary" })),
  tabs(TITLES.map((each) => [each, href(each.toLowerCase()), each === title])),
];

/** @param {Record<string, boolean>} flags */
const features = (flags) => Object.entries(flags).map(([label, set]) => set && badge(label));

/** @type {(total: number, filter: Record<string, string>) => Node} */
const bindingsLink = (total, filter) =>
  total ? h("a", { href: href("bindings", filter) }, count(total)) : muted("0");

/** @param {Queue} queue */
const queueFeatures = ({ durable, exclusive, autoDelete, deadLetterExchange }) =>
  features({
    durable,
    exclusive,
    "auto-delete": autoDelete,
    "dead letters": deadLetterExchange !== null,
  });

/** @param {Queue} queue */
const queueActions = ({ name, topic, durable }) => [
  iconButton(`Publish to ${name}`, "send", () => askToPublish(topic, { target: name })),
  !(durable && isConfined()) &&
    iconButton(`Delete ${name}`, "trash", () => dialogs.askToDeleteQueue(name)),
];

/** @type {View} */
export function queuesView(main, parameters, signal) {
  const rates = new Rates();
  const queues = list(
    {
      noun: "queue",
      load: api.queues,
      loaded: ({ uptimeMs, items }) =>
        rates.record(
          uptimeMs,
          items.map((queue) => [queue.name, queue.messages]),
        ),
      columns: [
        { title: "Queue", cell: (queue) => topicLink(queue.topic, queue.name) },
        { title: "Features", wide: true, cell: queueFeatures },
        { title: "Ready", number: true, cell: ({ ready }) => amount(ready, count) },
        {
          title: "Unacked",
          number: true,
          wide: true,
          cell: ({ unacked }) => amount(unacked, count),
        },
        {
          title: "Consumers",
          number: true,
          wide: true,
          cell: ({ consumers }) => amount(consumers, count),
        },
        {
          title: "Rate",
          number: true,
          wide: true,
          cell: (queue) => amount(rates.of(queue.name), rate),
        },
        {
          title: "Bindings",
          number: true,
          wide: true,
          cell: (each) => bindingsLink(each.bindings, { queue: each.name }),
        },
        { title: "Actions", number: true, cell: queueActions },
      ],
      none: () =>
        empty(
          "queues",
          "No queues yet",
          "AMQP clients declare queues on this same port. New queue makes one here.",
        ),
    },
    parameters,
    signal,
  );
  main.append(
    ...top(
      "Queues",
      isConfined()
        ? "The AMQP queues that your rights cover."
        : "AMQP queues, in the whole network.",
      "queue",
      dialogs.askToCreateQueue,
    ),
    queues,
  );
}

/** @param {Exchange} exchange */
function exchangeName(exchange) {
  if (!exchange.name) return muted("(default)");
  return exchange.topic === null ? name(exchange.name) : topicLink(exchange.topic, exchange.name);
}

/** @param {Exchange} exchange */
const exchangeFeatures = ({ builtIn, durable, autoDelete, internal }) =>
  features({ "built in": builtIn, durable, "auto-delete": autoDelete, internal });

/** @param {Exchange} exchange */
const exchangeActions = ({ name, topic, builtIn, durable, internal }) => [
  topic !== null &&
    !internal &&
    iconButton(`Publish to ${name}`, "send", () =>
      askToPublish(topic, { target: name, keyLabel: "Routing key" }),
    ),
  !builtIn &&
    !(durable && isConfined()) &&
    iconButton(`Delete ${name}`, "trash", () => dialogs.askToDeleteExchange(name)),
];

/** @type {View} */
export function exchangesView(main, parameters, signal) {
  const exchanges = list(
    {
      noun: "exchange",
      load: api.exchanges,
      columns: [
        { title: "Exchange", cell: exchangeName },
        { title: "Type", cell: ({ type }) => badge(type, "info") },
        { title: "Features", wide: true, cell: exchangeFeatures },
        {
          title: "Bindings",
          number: true,
          wide: true,
          cell: (each) => bindingsLink(each.bindings, { exchange: each.name }),
        },
        { title: "Actions", number: true, cell: exchangeActions },
      ],
      none: () =>
        empty(
          "queues",
          "No exchanges",
          "An exchange routes each message to the queues bound to it.",
        ),
    },
    parameters,
    signal,
  );
  const about = "An exchange routes each message to the queues that are bound to it.";
  main.append(...top("Exchanges", about, "exchange", dialogs.askToCreateExchange), exchanges);
}

/** @type {View} */
export function bindingsView(main, parameters, signal) {
  const only = {
    exchange: parameters.get("exchange") ?? undefined,
    queue: parameters.get("queue") ?? undefined,
  };
  const bindings = list(
    {
      noun: "binding",
      load: (query, round) => api.bindings({ ...query, ...only }, round),
      columns: [
        { title: "Exchange", cell: ({ exchange }) => name(exchange) },
        { title: "Routing key", cell: ({ key }) => (key ? name(key, "mono") : muted("(empty)")) },
        { title: "Queue", cell: ({ queue }) => name(queue) },
        {
          title: "Actions",
          number: true,
          cell: (each) =>
            iconButton(`Unbind ${each.queue} from ${each.exchange}`, "trash", () =>
              dialogs.askToUnbind(each),
            ),
        },
      ],
      none: () =>
        empty(
          "queues",
          "No bindings",
          "Without one, a queue gets only what is published to it by name.",
        ),
    },
    parameters,
    signal,
  );
  const subject = only.exchange ?? only.queue;
  const about = subject
    ? `Only those of ${visible(subject)}.`
    : "Which exchange feeds which queue, and with what.";
  main.append(...top("Bindings", about, "binding", () => dialogs.askToBind(only)), bindings);
}
