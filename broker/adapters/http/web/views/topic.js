// One topic: its figures and actions, above its live messages, its stored ones or its partitions.

import * as api from "../api.js";
import { brief, bytes, count, visible } from "../format.js";
import { poll } from "../poll.js";
import { Rates } from "../rates.js";
import { current, href } from "../route.js";
import { isConfined, session } from "../session.js";
import { h, patch } from "../ui/dom.js";
import { reportIn } from "../ui/list.js";
import { amount, banner, button, empty, figures, heading, loading, tabs } from "../ui/parts.js";
import { browse } from "./browse.js";
import { storageBadges } from "./cells.js";
import { keys } from "./keys.js";
import { askToPublish, askToRoute } from "./message-dialogs.js";
import { partitionsAndGroups } from "./partitions.js";
import { askToAlter, askToDeleteTopic, askToTrim } from "./topic-dialogs.js";
import { watch } from "./watch.js";

/** @import { Page, Topic } from "../shapes.js" */

/**
 * @typedef {object} Tab
 * @property {string} key
 * @property {string} label
 * @property {(topic: Topic) => boolean | undefined} isFor
 * @property {(topic: Topic, signal: AbortSignal, parameters: URLSearchParams) => HTMLElement} panel
 */

/** @param {Topic} topic */
const isStored = ({ storage }) => storage !== "live";

/** @type {Tab[]} */
const TABS = [
  {
    key: "",
    label: "Live",
    isFor: ({ may }) => may.read,
    panel: ({ id }, ...rest) => watch(id, ...rest),
  },
  { key: "stored", label: "Stored", isFor: (it) => it.may.read && isStored(it), panel: browse },
  { key: "keys", label: "Keys", isFor: (it) => it.may.read && it.compact, panel: keys },
  {
    key: "partitions",
    label: "Partitions and groups",
    isFor: isStored,
    panel: partitionsAndGroups,
  },
];

function unreadable() {
  const advice = "Your rights let you publish on it, and not subscribe.";
  return h("div", { class: "card" }, empty("lock", "You may not read this topic", advice));
}

/** @param {Topic} topic */
function topicHeading(topic) {
  const { id, name, publisher, storage, capture, exchange, may } = topic;
  const access =
    publisher === null
      ? `Anyone ${session.login_required ? "with the right " : ""}may publish`
      : `Only its owner, ${visible(publisher)}, may publish`;
  const publish = () =>
    exchange?.may.publish && !isStored(topic)
      ? askToRoute(exchange)
      : askToPublish(id, { isStored: isStored(topic) });
  return heading(
    visible(id),
    h(
      "span",
      { class: "row" },
      ...storageBadges(topic),
      name !== id && h("bdi", {}, `${visible(name)} ·`),
      h("span", {}, access),
      capture && h("span", {}, visible(`· It keeps the messages of ${capture.join(", ")}`)),
    ),
    may.publish && button("Publish", publish, { icon: "send", style: "primary" }),
    may.change &&
      storage === "durable" &&
      button("Settings", () => askToAlter(topic), { icon: "edit" }),
    may.change && button("Trim", () => askToTrim(id)),
    may.change &&
      button("Delete", () => askToDeleteTopic(topic), { icon: "trash", style: "danger" }),
  );
}

/** @type {(topic: Topic, rate: number | null) => HTMLElement} */
function topicFigures({ subscribers, partitions, retention, retentionBytes }, rate) {
  /** @type {Parameters<typeof figures>[0]} */
  const entries = [
    ["Rate", amount(rate, brief), "msg/s"],
    ["Subscribers", count(subscribers)],
  ];
  if (partitions) entries.push(["Partitions", count(partitions)]);
  if (retention)
    entries.push(["Retention", retention, retentionBytes ? `or ${bytes(retentionBytes)}` : ""]);
  return figures(entries);
}

/** @param {string} id */
function missing(id) {
  const advice = isConfined()
    ? "It does not exist at present, or your rights do not cover it."
    : "It may have been deleted, or its owner may have left. It opens here if it comes back.";
  const anyway = h("a", { href: href("watch", { pattern: id }) }, "Watch this name anyway");
  return h("div", { class: "card" }, empty("search", "No such topic", advice, anyway));
}

/** @type {import("../route.js").View} */
export function topicView(main, parameters, signal) {
  const id = parameters.get("id") ?? "";
  if (!id) return location.replace(href("topics"));
  const rates = new Rates();
  const top = h("div", { class: "stack" }, heading(visible(id), null));
  const problem = h("div", { class: "stack" });
  const content = h("div", { class: "stack" }, h("div", { class: "card" }, loading()));
  /** The panel is made again only if the topic comes back, or changes its kind. */
  let panel = { kind: "", end: new AbortController() };

  /** @param {Topic} topic */
  function open(topic) {
    const kind = `${topic.storage} ${topic.partitions} ${topic.compact}`;
    if (kind === panel.kind) return;
    panel.end.abort();
    panel = { kind, end: new AbortController() };
    const offered = TABS.filter(({ isFor }) => isFor(topic));
    const chosen = offered.find(({ key }) => key === parameters.get("tab")) ?? offered[0];
    const links = tabs(
      offered.map((tab) => [tab.label, href("topic", { id, tab: tab.key }), tab === chosen]),
    );
    links.hidden = offered.length < 2;
    content.replaceChildren(
      links,
      chosen?.panel(topic, AbortSignal.any([signal, panel.end.signal]), current().parameters) ??
        unreadable(),
    );
  }

  /** @param {Page<Topic>} page */
  function show({ uptimeMs, items: [topic] }) {
    if (topic) {
      rates.record(uptimeMs, [[id, topic.messages]]);
      patch(top, topicHeading(topic), topicFigures(topic, rates.of(id)));
      patch(problem);
      return open(topic);
    }
    patch(top, heading(visible(id), null));
    if (!panel.kind) return patch(content, missing(id));
    // What was on the screen stays. A live watch goes on by itself if the topic returns.
    patch(problem, banner("This topic no longer exists.", "warn"));
    if (!panel.kind.startsWith("live")) panel.kind = "gone";
  }

  main.append(top, problem, content);
  poll(
    signal,
    (round) => api.topics({ id }, round),
    show,
    (error) => {
      if (!panel.kind) patch(content);
      reportIn(problem)(error);
    },
  );
}
