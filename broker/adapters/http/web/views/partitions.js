// A stored topic's partitions with their leaders, and its groups with their lag.

import * as api from "../api.js";
import { bytes, visible } from "../format.js";
import { poll } from "../poll.js";
import { figure, text } from "../ui/columns.js";
import { h, patch } from "../ui/dom.js";
import { reportIn } from "../ui/list.js";
import { badge, card, loading, name } from "../ui/parts.js";
import { pagedTable } from "../ui/table.js";
import { groupsCard } from "./groups.js";

/** @import { Partition } from "../shapes.js" */

/**
 * A partition without a leader has no figures, though the broker gives zeros.
 * @type {(key: "earliest" | "latest" | "bytes") => (partition: Partition) => number | null}
 */
const known = (key) => (partition) => (partition.leader === null ? null : partition[key]);

/** @type {import("../ui/columns.js").Column<Partition>[]} */
const COLUMNS = [
  text(
    "Partition",
    ({ partition }) => String(partition),
    ({ partition }) => String(partition),
  ),
  text(
    "Leader",
    ({ leader }) => leader ?? "",
    ({ leader }) => (leader === null ? badge("no leader", "bad") : name(leader, "address")),
  ),
  text(
    "Replicas",
    ({ replicas }) => replicas.join(),
    ({ replicas }) => replicas.map((replica) => badge(visible(replica))),
  ),
  figure("Oldest offset", known("earliest")),
  figure("Next offset", known("latest")),
  figure("Size", known("bytes"), bytes),
];

/**
 * @param {import("../shapes.js").Topic} topic
 * @param {AbortSignal} signal
 */
export function partitionsAndGroups({ id, may }, signal) {
  /** @type {Set<number>} */
  const leaderless = new Set();
  const identify = (/** @type {Partition} */ { partition }) => partition;
  const rows = pagedTable({ label: "partitions", columns: COLUMNS, identify });
  const problem = h("div", {}, loading());
  /** @param {{ partitions: Partition[] }} details */
  function show({ partitions }) {
    leaderless.clear();
    for (const { partition, leader } of partitions) if (leader === null) leaderless.add(partition);
    patch(problem);
    rows.show(partitions);
  }
  poll(signal, (round) => api.details(id, round), show, reportIn(problem));
  return h(
    "div",
    { class: "stack" },
    card("Partitions", null, problem, rows.element),
    may.read && groupsCard(id, leaderless, signal),
  );
}
