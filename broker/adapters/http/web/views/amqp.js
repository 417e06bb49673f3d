// AMQP's queues, exchanges and bindings, in one virtual host at a time.

import * as api from "../api.js";
import { count, rate, visible } from "../format.js";
import { poll } from "../poll.js";
import { Rates } from "../rates.js";
import { href } from "../route.js";
import { isConfined, session } from "../session.js";
import { actions, figure, text } from "../ui/columns.js";
import { h, patch } from "../ui/dom.js";
import { select } from "../ui/fields.js";
import { list } from "../ui/list.js";
import { badge, button, empty, heading, iconButton, muted, name, tabs } from "../ui/parts.js";
import * as dialogs from "./amqp-dialogs.js";
import { topicLink } from "./cells.js";
import { askToPublish, askToRoute } from "./message-dialogs.js";

/** @import { View } from "../route.js" */
/** @import { Binding, Exchange, Queue } from "../shapes.js" */
/** @import { Column } from "../ui/columns.js" */

const TITLES = ["Queues", "Exchanges", "Bindings"];

/**
 * It shows only where there is more than one.
 * @type {(view: string, host: string, signal: AbortSignal) => HTMLElement}
 */
function hostChoice(view, host, signal) {
  const chosen = host || "/";
  const choice = select("Virtual host", [], chosen, (value) => {
    location.hash = href(view, { host: value === "/" ? "" : value });
  });
  const label = h("label", { class: "row", hidden: true }, muted("Virtual host"), choice);
  /** @param {string[]} known */
  function show(known) {
    const all = [...new Set([...known, chosen])];
    label.hidden = all.length === 1;
    patch(choice, ...all.map((value) => h("option", { value }, visible(value))));
    choice.value = chosen;
  }
  // The list below reports what is wrong.
  poll(signal, api.hosts, show, () => {});
  return label;
}

/** @type {(page: { title: string, about: string, host: string }, create: (() => void) | false, signal: AbortSignal) => HTMLElement[]} */
function top({ title, about, host }, create, signal) {
  const view = title.toLowerCase();
  return [
    heading(
      title,
      about,
      hostChoice(view, host, signal),
      create && button(`New ${view.slice(0, -1)}`, create, { icon: "plus", style: "primary" }),
    ),
    tabs(TITLES.map((each) => [each, href(each.toLowerCase(), { host }), each === title])),
  ];
}

/** @type {<T>(flags: (row: T) => Record<string, boolean>) => Column<T>} */
function features(flags) {
  /** @param {Parameters<typeof flags>[0]} row */
  const labels = (row) =>
    Object.entries(flags(row)).flatMap(([label, set]) => (set ? [label] : []));
  return text(
    "Features",
    (row) => labels(row).join(),
    (row) => labels(row).map((label) => badge(label)),
  );
}

/** @type {(total: number, filter: Record<string, string>) => Node | string} */
const bindingsLink = (total, filter) =>
  total ? h("a", { href: href("bindings", filter) }, count(total)) : "0";

/** @type {View} */
export function queuesView(main, parameters, signal) {
  const host = parameters.get("host") ?? "";
  const rates = new Rates();
  /** @type {Column<Queue>[]} */
  const columns = [
    text(
      "Queue",
      (queue) => queue.name,
      (queue) => topicLink(queue.topic, queue.name),
    ),
    features(({ durable, exclusive, autoDelete, deadLetterExchange }) => ({
      durable,
      exclusive,
      "auto-delete": autoDelete,
      "dead letters": deadLetterExchange !== null,
    })),
    figure("Ready", ({ ready }) => ready),
    figure("Unacked", ({ unacked }) => unacked),
    figure("Delayed", ({ delayed }) => delayed),
    figure("Consumers", ({ consumers }) => consumers),
    figure("Rate", (queue) => rates.of(queue.name), rate),
    figure(
      "Bindings",
      ({ bindings }) => bindings,
      (total, queue) => bindingsLink(total, { host, queue: queue.name }),
    ),
    actions(({ name, topic, may }) => [
      may.publish &&
        iconButton(`Publish to ${name}`, "send", () =>
          askToPublish(topic, { target: name, isStored: true }),
        ),
      may.delete &&
        iconButton(`Delete ${name}`, "trash", () => dialogs.askToDeleteQueue(host, name)),
    ]),
  ];
  const queues = list(
    {
      noun: "queue",
      load: (query, round) => api.queues({ ...query, host }, round),
      columns,
      identify: (queue) => queue.name,
      loaded: ({ uptimeMs, items }) =>
        rates.record(
          uptimeMs,
          items.map((queue) => [queue.name, queue.messages]),
        ),
      none: () =>
        empty("queues", "No queues yet", "AMQP clients declare queues on this same port."),
    },
    parameters,
    signal,
  );
  const about = isConfined()
    ? "The AMQP queues that your rights cover."
    : "AMQP queues, in the whole network.";
  const create = session.may.declareQueues && (() => dialogs.askToCreateQueue(host));
  main.append(...top({ title: "Queues", about, host }, create, signal), queues);
}

/** @param {Exchange} exchange */
function exchangeName(exchange) {
  if (!exchange.name) return muted("(default)");
  return exchange.topic === null ? name(exchange.name) : topicLink(exchange.topic, exchange.name);
}

/** @type {View} */
export function exchangesView(main, parameters, signal) {
  const host = parameters.get("host") ?? "";
  /** @type {Column<Exchange>[]} */
  const columns = [
    text("Exchange", (exchange) => exchange.name, exchangeName),
    text(
      "Type",
      ({ type }) => type,
      ({ type }) => badge(type, "info"),
    ),
    features(({ builtIn, durable, autoDelete, internal, delayed }) => ({
      "built in": builtIn,
      durable,
      "auto-delete": autoDelete,
      internal,
      delayed,
    })),
    figure(
      "Delayed",
      ({ waiting }) => waiting,
      (total, { waitingIn = "" }) =>
        h("a", { href: href("topic", { id: waitingIn, tab: "stored" }) }, count(total)),
    ),
    figure(
      "Bindings",
      ({ bindings }) => bindings,
      (total, exchange) => bindingsLink(total, { host, exchange: exchange.name }),
    ),
    actions((exchange) => [
      exchange.may.publish &&
        iconButton(`Publish to ${exchange.name}`, "send", () => askToRoute(exchange)),
      exchange.may.delete &&
        iconButton(`Delete ${exchange.name}`, "trash", () => dialogs.askToDeleteExchange(exchange)),
    ]),
  ];
  const about = "An exchange routes each message to the queues that are bound to it.";
  const exchanges = list(
    {
      noun: "exchange",
      load: (query, round) => api.exchanges({ ...query, host }, round),
      columns,
      identify: (exchange) => exchange.name,
      none: () => empty("queues", "No exchanges", about),
    },
    parameters,
    signal,
  );
  const create = session.may.publish && (() => dialogs.askToCreateExchange(host));
  main.append(...top({ title: "Exchanges", about, host }, create, signal), exchanges);
}

/** @type {View} */
export function bindingsView(main, parameters, signal) {
  const only = {
    host: parameters.get("host") ?? "",
    exchange: parameters.get("exchange") ?? undefined,
    queue: parameters.get("queue") ?? undefined,
  };
  /** @type {Column<Binding>[]} */
  const columns = [
    text("Exchange", ({ exchange }) => exchange),
    text(
      "Routing key",
      ({ key }) => key,
      ({ key }) => (key ? name(key, "mono") : muted("(empty)")),
    ),
    text("Queue", ({ queue }) => queue),
    actions(
      (each) =>
        each.may.delete &&
        iconButton(`Unbind ${each.queue} from ${each.exchange}`, "trash", () =>
          dialogs.askToUnbind(only.host, each),
        ),
    ),
  ];
  const advice = "Without one, a queue gets only what is published to it by name.";
  const bindings = list(
    {
      noun: "binding",
      load: (query, round) => api.bindings({ ...query, ...only }, round),
      columns,
      identify: ({ exchange, queue, key }) => JSON.stringify([exchange, queue, key]),
      none: () => empty("queues", "No bindings", advice),
    },
    parameters,
    signal,
  );
  const subject = only.exchange ?? only.queue;
  const about = subject
    ? `Only those of ${visible(subject)}.`
    : "Which exchange feeds which queue, and with what.";
  const create = session.may.bind && (() => dialogs.askToBind(only));
  main.append(...top({ title: "Bindings", about, host: only.host }, create, signal), bindings);
}
