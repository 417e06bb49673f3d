// A stored topic's groups, and the details of one.

import * as api from "../api.js";
import { moment, visible } from "../format.js";
import { poll } from "../poll.js";
import { actions, figure, text } from "../ui/columns.js";
import { askToDelete, inform } from "../ui/dialog.js";
import { h, patch } from "../ui/dom.js";
import { reportIn } from "../ui/list.js";
import { banner, button, card, empty, iconButton, loading, muted, name } from "../ui/parts.js";
import { pagedTable } from "../ui/table.js";
import { lagBadge } from "./cells.js";

/** @import { Group, Member, Progress } from "../shapes.js" */
/** @import { Column } from "../ui/columns.js" */

/** @param {Member[]} members */
const names = (members) => members.map((member) => member.name).join(", ");

/** @type {Column<Member>[]} */
const MEMBER_COLUMNS = [
  text("Member", (member) => member.client ?? member.name),
  text("Partitions", ({ partitions }) => partitions.join(", ")),
  figure("Unacked", ({ unsettled }) => unsettled),
  figure(
    "Oldest unfinished",
    ({ oldest }) => oldest?.timestamp,
    (unixMs) => moment(unixMs * 1e6),
  ),
];

/** @type {(id: string, groupName: string, leaderless: Set<number>) => void} */
function showDetails(id, groupName, leaderless) {
  /** @type {Member[]} */
  let members = [];
  /** @type {Column<Progress>[]} */
  const columns = [
    text(
      "Partition",
      ({ partition }) => String(partition),
      ({ partition }) => String(partition),
    ),
    text("Member", ({ partition }) =>
      names(members.filter((it) => it.partitions.includes(partition))),
    ),
    figure("Committed", ({ committed }) => committed),
    figure("Next", ({ partition, latest }) => (leaderless.has(partition) ? null : latest)),
    {
      title: "Lag",
      number: true,
      value: ({ lag }) => lag,
      cell: ({ partition, lag }) => lagBadge(lag, leaderless.has(partition)),
    },
  ];
  const progress = pagedTable({ label: "progress", columns, identify: (it) => it.partition });
  const present = pagedTable({
    label: "members",
    columns: MEMBER_COLUMNS,
    identify: (member) => member.consumer,
  });
  const problem = h("div", { class: "stack" }, loading());
  /** @param {Group[]} groups */
  function show(groups) {
    const group = groups.find((each) => each.name === groupName);
    members = group?.members ?? [];
    patch(problem, !group && banner("This group no longer exists.", "warn"));
    present.show(members);
    progress.show(group?.partitions ?? []);
  }
  const signal = inform(`Group ${visible(groupName)}`, problem, present.element, progress.element);
  poll(signal, (round) => api.groups(id, round), show, reportIn(problem));
}

/**
 * @param {string} id
 * @param {Set<number>} leaderless The partitions whose figures are unknown, kept current by the caller.
 * @param {AbortSignal} signal
 */
export function groupsCard(id, leaderless, signal) {
  /** @param {Group} group */
  const remove = ({ name }) =>
    askToDelete("group", name, "Its position in the topic is forgotten.", () =>
      api.deleteGroup(id, name),
    );
  /** @param {Group} group */
  const shares = ({ queue }) => (queue ? "messages" : "partitions");
  /** @type {Column<Group>[]} */
  const columns = [
    text("Group", (group) => group.name),
    text("Shares", shares, shares),
    text(
      "Members",
      ({ members }) => names(members),
      ({ members }) => (members.length ? name(names(members)) : muted("none")),
    ),
    figure("Dead", ({ queue, dead }) => (queue ? dead : null)),
    {
      title: "Lag",
      number: true,
      value: ({ lag }) => lag,
      cell: ({ lag }) => lagBadge(lag, leaderless.size > 0),
    },
    actions((group) => [
      button("Details", () => showDetails(id, group.name, leaderless), { style: "quiet" }),
      !group.internal &&
        !group.members.length &&
        iconButton(`Delete ${group.name}`, "trash", () => remove(group)),
    ]),
  ];
  const rows = pagedTable({ label: "groups", columns, identify: (group) => group.name }, "-lag");
  const problem = h("div", {}, loading());
  const advice = "A group appears when its first consumer joins, and keeps its position here.";
  /** @param {Group[]} groups */
  function show(groups) {
    patch(problem);
    rows.show(groups, empty("clients", "No groups", advice));
  }
  poll(signal, (round) => api.groups(id, round), show, reportIn(problem));
  return card("Groups", null, problem, rows.element);
}
