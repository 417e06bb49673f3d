// The tree of the topics in use, above the table of all that are declared.

import * as api from "../api.js";
import { rate } from "../format.js";
import { Rates } from "../rates.js";
import { curlLogin, isConfined, session } from "../session.js";
import { figure, text } from "../ui/columns.js";
import { h } from "../ui/dom.js";
import { list } from "../ui/list.js";
import { button, empty, heading, name } from "../ui/parts.js";
import { owner, storageBadges, topicLink } from "./cells.js";
import { askForPattern } from "./message-dialogs.js";
import { askToCreateTopic } from "./topic-dialogs.js";
import { topicTree } from "./tree.js";

/** @import { Topic } from "../shapes.js" */

function noTopics() {
  if (isConfined()) {
    const advice =
      "A topic appears here once it exists and your rights cover it. An admin can widen them.";
    return empty("lock", "No declared topics for you", advice);
  }
  return empty(
    "topics",
    "No declared topics",
    "MQTT devices need none. To store messages, make one with New topic, or from a terminal:",
    h("code", {}, `curl ${curlLogin()}-X POST ${location.origin}/topics/orders`),
  );
}

/** @type {import("../route.js").View} */
export function topicsView(main, parameters, signal) {
  const rates = new Rates();
  const tree = topicTree(parameters.get("search") ?? "", signal);
  /** @type {import("../ui/columns.js").Column<Topic>[]} */
  const columns = [
    text(
      "Topic",
      ({ id }) => id,
      (topic) => [topicLink(topic.id), topic.name !== topic.id && name(topic.name, "muted")],
    ),
    text("Owner", ({ publisher }) => publisher, owner),
    text("Storage", ({ storage }) => storage, storageBadges),
    figure("Subscribers", ({ subscribers }) => subscribers),
    figure("Rate", ({ id }) => rates.of(id), rate),
  ];
  const topics = list(
    {
      noun: "topic",
      load: api.topics,
      columns,
      identify: ({ id }) => id,
      loaded: ({ uptimeMs, items }) =>
        rates.record(
          uptimeMs,
          items.map(({ id, messages }) => [id, messages]),
        ),
      searched: tree.find,
      filter: {
        key: "storage",
        label: "Storage",
        choices: [
          ["", "Any storage"],
          ["live", "Live"],
          ["memory", "Memory"],
          ["durable", "Durable"],
        ],
      },
      none: noTopics,
    },
    parameters,
    signal,
  );
  main.append(
    heading(
      "Topics",
      isConfined() ? "Those that you may publish or subscribe to." : "Every topic in the network.",
      session.may.subscribe && button("Watch a pattern", askForPattern, { icon: "live" }),
      session.may.publish &&
        button("New topic", askToCreateTopic, { icon: "plus", style: "primary" }),
    ),
    tree.element,
    topics,
  );
}
