// A stored topic's partitions with their leaders, and its groups with their lag.

import * as api from "../api.js";
import { bytes, count, visible } from "../format.js";
import { poll } from "../poll.js";
import { askToDelete, inform } from "../ui/dialog.js";
import { h, patch } from "../ui/dom.js";
import { reportIn } from "../ui/list.js";
import {
  amount,
  badge,
  button,
  card,
  empty,
  iconButton,
  loading,
  muted,
  name,
} from "../ui/parts.js";
import { pagedTable } from "../ui/table.js";
import { lagBadge } from "./cells.js";

/** @import { Group, Partition } from "../shapes.js" */
/** @import { Column } from "../ui/table.js" */

/** A partition without a leader has no figures, though the broker gives zeros. */
const figure =
  (/** @type {"earliest" | "latest" | "bytes"} */ key) => (/** @type {Partition} */ partition) =>
    amount(partition.leader === null ? null : partition[key], key === "bytes" ? bytes : count);

/** @type {Column<Partition>[]} */
const PARTITION_COLUMNS = [
  { title: "Partition", cell: ({ partition }) => String(partition) },
  {
    title: "Leader",
    cell: ({ leader }) => (leader === null ? badge("no leader", "bad") : name(leader)),
  },
  {
    title: "Replicas",
    wide: true,
    cell: ({ replicas }) => replicas.map((replica) => badge(visible(replica))),
  },
  { title: "Oldest offset", number: true, wide: true, cell: figure("earliest") },
  { title: "Next offset", number: true, cell: figure("latest") },
  { title: "Size", number: true, wide: true, cell: figure("bytes") },
];

/** @param {Group} group */
function showProgress(group) {
  /** @param {number} partition */
  const readers = (partition) =>
    group.members
      .filter((member) => member.partitions.includes(partition))
      .map((member) => member.name);
  /** @type {Column<Group["partitions"][number]>[]} */
  const columns = [
    { title: "Partition", cell: ({ partition }) => String(partition) },
    {
      title: "Member",
      wide: true,
      cell: ({ partition }) => name(readers(partition).join(", ") || "–"),
    },
    { title: "Committed", number: true, cell: ({ committed }) => count(committed) },
    { title: "Next", number: true, cell: ({ latest }) => count(latest) },
    { title: "Lag", number: true, cell: ({ lag }) => lagBadge(lag) },
  ];
  const progress = pagedTable("progress", columns);
  progress.show(group.partitions);
  inform(`Group ${visible(group.name)}`, progress.element);
}

/**
 * @param {string} id
 * @returns {Column<Group>[]}
 */
function groupColumns(id) {
  /** @param {Group} group */
  const remove = ({ name }) =>
    askToDelete("group", name, "Its position in the topic is forgotten.", () =>
      api.deleteGroup(id, name),
    );
  /** @param {Group} group */
  const members = ({ members }) =>
    members.length ? name(members.map((each) => each.name).join(", ")) : muted("none");
  return [
    { title: "Group", cell: (group) => name(group.name) },
    { title: "Shares", wide: true, cell: ({ queue }) => (queue ? "messages" : "partitions") },
    { title: "Members", wide: true, cell: members },
    {
      title: "Dead",
      number: true,
      wide: true,
      cell: ({ queue, dead }) => amount(queue ? dead : null, count),
    },
    { title: "Lag", number: true, cell: ({ lag }) => lagBadge(lag) },
    {
      title: "Actions",
      number: true,
      cell: (group) => [
        button("Details", () => showProgress(group), { style: "quiet" }),
        !group.internal && iconButton(`Delete ${group.name}`, "trash", () => remove(group)),
      ],
    },
  ];
}

/**
 * @template T
 * @param {string} title
 * @param {Column<T>[]} columns
 * @param {(signal: AbortSignal) => Promise<T[]>} load
 * @param {AbortSignal} signal
 * @param {() => HTMLElement} [none]
 */
function polledCard(title, columns, load, signal, none) {
  const rows = pagedTable(title.toLowerCase(), columns);
  const problem = h("div", {}, loading());
  /** @param {T[]} found */
  const show = (found) => {
    patch(problem);
    rows.show(found, none?.());
  };
  poll(signal, load, show, reportIn(problem));
  return card(title, null, problem, rows.element);
}

/**
 * @param {import("../shapes.js").Topic} topic
 * @param {AbortSignal} signal
 */
export function partitionsAndGroups({ id }, signal) {
  const noGroups = () =>
    empty(
      "clients",
      "No groups",
      "A group appears when its first consumer joins, and keeps its position here.",
    );
  return h(
    "div",
    { class: "stack" },
    polledCard(
      "Partitions",
      PARTITION_COLUMNS,
      async (round) => (await api.details(id, round)).partitions,
      signal,
    ),
    polledCard("Groups", groupColumns(id), (round) => api.groups(id, round), signal, noGroups),
  );
}
