// The table of all topics.

import * as api from "../api.js";
import { count, rate } from "../format.js";
import { Rates } from "../rates.js";
import { curlLogin, isConfined } from "../session.js";
import { h } from "../ui/dom.js";
import { list } from "../ui/list.js";
import { amount, button, empty, heading, name } from "../ui/parts.js";
import { owner, storageBadge, topicLink } from "./cells.js";
import { askForPattern, askToCreateTopic } from "./topic-dialogs.js";

/** @type {import("../route.js").View} */
export function topicsView(main, parameters, signal) {
  const rates = new Rates();
  const topics = list(
    {
      noun: "topic",
      load: api.topics,
      loaded: ({ uptimeMs, items }) =>
        rates.record(
          uptimeMs,
          items.map(({ id, messages }) => [id, messages]),
        ),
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
      columns: [
        {
          title: "Topic",
          cell: (topic) => [
            topicLink(topic.id),
            topic.name !== topic.id && name(topic.name, "muted aside wide"),
          ],
        },
        { title: "Owner", wide: true, cell: owner },
        { title: "Storage", cell: storageBadge },
        {
          title: "Subscribers",
          number: true,
          wide: true,
          cell: ({ subscribers }) => amount(subscribers, count),
        },
        { title: "Rate", number: true, cell: ({ id }) => amount(rates.of(id), rate) },
      ],
      none: () =>
        isConfined()
          ? empty(
              "lock",
              "No topics for you yet",
              "A topic appears here once it exists and your rights cover it. An admin can widen them.",
            )
          : empty(
              "topics",
              "No topics yet",
              "A topic appears here as soon as a client creates it. Make one with New topic, or from a terminal:",
              h("code", {}, `curl ${curlLogin()}-X POST ${location.origin}/topics/orders`),
            ),
    },
    parameters,
    signal,
  );
  main.append(
    heading(
      "Topics",
      isConfined() ? "Those that you may publish or subscribe to." : "Every topic in the network.",
      button("Watch a pattern", askForPattern, { icon: "live" }),
      button("New topic", askToCreateTopic, { icon: "plus", style: "primary" }),
    ),
    topics,
  );
}
