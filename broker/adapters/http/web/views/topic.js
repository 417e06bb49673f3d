// One topic: its figures and actions, above its live messages, its stored ones or its partitions.

import * as api from "../api.js";
import { brief, bytes, count, visible } from "../format.js";
import { poll } from "../poll.js";
import { Rates } from "../rates.js";
import { href } from "../route.js";
import { isConfined, session } from "../session.js";
import { h, patch } from "../ui/dom.js";
import { reportIn } from "../ui/list.js";
import { amount, banner, button, empty, figures, heading, loading, tabs } from "../ui/parts.js";
import { browse } from "./browse.js";
import { storageBadge } from "./cells.js";
import { partitionsAndGroups } from "./partitions.js";
import { askToDeleteTopic, askToPublish } from "./topic-dialogs.js";
import { watchTopic } from "./watch.js";

/** @import { Page, Topic } from "../shapes.js" */

/** @type {{ key: string, label: string, panel: (topic: Topic, signal: AbortSignal) => HTMLElement }[]} */
const TABS = [
  { key: "", label: "Live", panel: ({ id }, signal) => watchTopic(id, signal) },
  { key: "stored", label: "Stored", panel: browse },
  { key: "partitions", label: "Partitions and groups", panel: partitionsAndGroups },
];

/** @param {Topic} topic */
function topicHeading(topic) {
  const { id, name, publisher, storage } = topic;
  const access =
    publisher === null
      ? `Anyone ${session.login_required ? "with the right " : ""}may publish`
      : `Only its owner, ${visible(publisher)}, may publish`;
  // Ids that begin with $ belong to the broker: a queue's topic goes with its queue.
  const deletable =
    storage !== "live" && !id.startsWith("$") && !(storage === "durable" && isConfined());
  return heading(
    visible(id),
    h(
      "span",
      { class: "row" },
      storageBadge(topic),
      name !== id && h("bdi", {}, `${visible(name)} ·`),
      h("span", {}, access),
    ),
    publisher === null &&
      button("Publish", () => askToPublish(id), { icon: "send", style: "primary" }),
    deletable && button("Delete", () => askToDeleteTopic(id), { icon: "trash", style: "danger" }),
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
  const watch = h("a", { href: href("watch", { pattern: id }) }, "Watch this name anyway");
  return h("div", { class: "card" }, empty("search", "No such topic", advice, watch));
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
    const kind = `${topic.storage} ${topic.partitions}`;
    if (kind === panel.kind) return;
    panel.end.abort();
    panel = { kind, end: new AbortController() };
    const offered = topic.storage === "live" ? TABS.slice(0, 1) : TABS;
    const chosen = offered.find(({ key }) => key === parameters.get("tab")) ?? offered[0];
    const links = tabs(
      offered.map((tab) => [tab.label, href("topic", { id, tab: tab.key }), tab === chosen]),
    );
    links.hidden = offered.length === 1;
    content.replaceChildren(
      links,
      chosen?.panel(topic, AbortSignal.any([signal, panel.end.signal])) ?? "",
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
