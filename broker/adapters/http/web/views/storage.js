// Every stored topic's partitions, leaders and lag, in one table.

import * as api from "../api.js";
import { bytes, count, plural, visible } from "../format.js";
import { h } from "../ui/dom.js";
import { list } from "../ui/list.js";
import { amount, badge, button, empty, heading, muted, name } from "../ui/parts.js";
import { lagBadge, storageBadge, topicLink } from "./cells.js";
import { askToCreateTopic } from "./topic-dialogs.js";

/** @import { Partition, Stored } from "../shapes.js" */

/** @param {string | null} error */
const unknown = (error) =>
  h("span", { class: "badge bad", title: visible(error ?? "") }, "unavailable");

/** @param {Stored} stored */
function leaders({ partitions, error }) {
  if (!partitions) return unknown(error);
  const leaderless = partitions.filter(({ leader }) => leader === null).length;
  if (leaderless) return badge(`${count(leaderless)} without a leader`, "bad");
  const addresses = [...new Set(partitions.map(({ leader }) => leader))].sort();
  return h(
    "span",
    { class: "dot good", title: visible(addresses.join(", ")) },
    plural(addresses.length, "broker"),
  );
}

/** @type {(measure: (partition: Partition) => number, format: (value: number) => string) => (stored: Stored) => Node | string} */
const total = (measure, format) => (stored) =>
  amount(
    stored.partitions?.reduce((sum, partition) => sum + measure(partition), 0),
    format,
  );

/** @param {Stored} stored */
function groups({ groups, error }) {
  if (!groups) return unknown(error);
  const slowestFirst = groups.toSorted((a, b) => b.lag - a.lag);
  return groups.length ? name(slowestFirst.map((group) => group.name).join(", ")) : muted("none");
}

/** @param {Stored} stored */
const worstLag = ({ groups }) =>
  groups?.length ? lagBadge(Math.max(...groups.map(({ lag }) => lag))) : muted("–");

/** @type {import("../route.js").View} */
export function storageView(main, parameters, signal) {
  const topics = list(
    {
      noun: "stored topic",
      load: api.stored,
      columns: [
        { title: "Topic", cell: ({ topic }) => topicLink(topic.id, topic.id, "partitions") },
        { title: "Storage", wide: true, cell: ({ topic }) => storageBadge(topic) },
        {
          title: "Partitions",
          number: true,
          wide: true,
          cell: ({ topic }) => count(topic.partitions ?? 1),
        },
        { title: "Leaders", cell: leaders },
        {
          title: "Messages",
          number: true,
          wide: true,
          cell: total((each) => each.latest - each.earliest, count),
        },
        { title: "Size", number: true, wide: true, cell: total((each) => each.bytes, bytes) },
        { title: "Groups", wide: true, cell: groups },
        { title: "Most lag", number: true, cell: worstLag },
      ],
      none: () =>
        empty(
          "storage",
          "Nothing is stored yet",
          "Durable and memory topics keep their messages, for groups to read at their own pace.",
        ),
    },
    parameters,
    signal,
  );
  const create = button("New topic", askToCreateTopic, { icon: "plus", style: "primary" });
  main.append(
    heading("Storage", "Partitions, their leaders, and how far each group is behind.", create),
    topics,
  );
}
