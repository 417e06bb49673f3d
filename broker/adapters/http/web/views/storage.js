// Every stored topic's partitions, leaders and lag, in one table.

import * as api from "../api.js";
import { bytes, count, plural, visible } from "../format.js";
import { session } from "../session.js";
import { figure, text } from "../ui/columns.js";
import { h } from "../ui/dom.js";
import { list } from "../ui/list.js";
import { amount, badge, button, empty, heading, muted, name } from "../ui/parts.js";
import { lagBadge, storageBadges, topicLink } from "./cells.js";
import { askToCreateTopic } from "./topic-dialogs.js";

/** @import { Partition, Stored } from "../shapes.js" */
/** @import { Column } from "../ui/columns.js" */

/** @param {string | null} error */
const unavailable = (error) =>
  h("span", { class: "badge bad", title: visible(error ?? "") }, "unavailable");

/** @param {Stored} stored */
const leaderless = ({ partitions }) => partitions?.filter(({ leader }) => leader === null).length;

/** @param {Stored} stored */
function leaders(stored) {
  if (!stored.partitions) return unavailable(stored.error);
  const without = leaderless(stored);
  if (without) return badge(`${count(without)} without a leader`, "bad");
  const addresses = [...new Set(stored.partitions.map(({ leader }) => leader))].sort();
  return h(
    "span",
    { class: "dot good", title: visible(addresses.join(", ")) },
    plural(addresses.length, "broker"),
  );
}

/**
 * The broker gives zeros for a partition without a leader, whose messages are still on disk.
 * @type {(title: string, measure: (partition: Partition) => number, format: (value: number) => string) => Column<Stored>}
 */
function total(title, measure, format) {
  /** @param {Stored} stored */
  function value(stored) {
    const sum = stored.partitions?.reduce((sum, partition) => sum + measure(partition), 0);
    return sum || leaderless(stored) === 0 ? sum : null;
  }
  /** @param {Stored} stored */
  function cell(stored) {
    const sum = value(stored);
    if (typeof sum !== "number") return muted("unknown");
    return leaderless(stored) ? `at least ${format(sum)}` : amount(sum, format);
  }
  return { title, number: true, value, cell };
}

/** @param {Stored} stored */
const groupNames = ({ groups }) =>
  groups
    ?.toSorted((a, b) => b.lag - a.lag)
    .map((group) => group.name)
    .join(", ");

/** @param {Stored} stored */
function groups(stored) {
  if (!stored.may.read) return muted("not yours to see");
  if (!stored.groups) return unavailable(stored.error);
  return stored.groups.length ? name(groupNames(stored) ?? "") : muted("none");
}

/** @param {Stored} stored */
const worstLag = ({ groups }) =>
  groups?.length ? Math.max(...groups.map(({ lag }) => lag)) : null;

/** @type {Column<Stored>[]} */
const COLUMNS = [
  text(
    "Topic",
    ({ topic }) => topic.id,
    ({ topic }) => topicLink(topic.id, topic.id, "partitions"),
  ),
  text(
    "Storage",
    ({ topic }) => topic.storage,
    ({ topic }) => storageBadges(topic),
  ),
  figure("Partitions", ({ topic }) => topic.partitions ?? 1),
  { title: "Leaders", value: (stored) => -(leaderless(stored) ?? 1e6), cell: leaders },
  total("Messages", (each) => each.latest - each.earliest, count),
  total("Size", (each) => each.bytes, bytes),
  text("Groups", (stored) => groupNames(stored) || null, groups),
  {
    title: "Most lag",
    number: true,
    value: worstLag,
    cell: (stored) => lagBadge(worstLag(stored), leaderless(stored) !== 0),
  },
];

/** @type {import("../route.js").View} */
export function storageView(main, parameters, signal) {
  const topics = list(
    {
      noun: "stored topic",
      load: api.stored,
      columns: COLUMNS,
      identify: ({ topic }) => topic.id,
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
  const create =
    session.may.publish &&
    button("New topic", askToCreateTopic, { icon: "plus", style: "primary" });
  main.append(
    heading("Storage", "Partitions, their leaders, and how far each group is behind.", create),
    topics,
  );
}
