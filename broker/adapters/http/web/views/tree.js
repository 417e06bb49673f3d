// The tree of topics that have had traffic lately or hold a retained message. Only open branches are loaded.

import * as api from "../api.js";
import { age, visible } from "../format.js";
import { poll } from "../poll.js";
import { href } from "../route.js";
import { h, patch } from "../ui/dom.js";
import { icon } from "../ui/icons.js";
import { reportIn } from "../ui/list.js";
import { badge, banner, button, card, muted, name } from "../ui/parts.js";
import { excerpt } from "./message.js";

/** @import { Tree, TreeNode } from "../shapes.js" */

/** With more, the one that was opened first closes. */
const MOST_OPEN = 24;
const PARTIAL = "Not all are shown. Search to narrow them.";

/** @type {(pattern: string, label: Node | string, title?: string) => HTMLElement} */
const watchLink = (pattern, label, title) =>
  h("a", { href: href("watch", { pattern, retained: 1 }), "aria-label": title, title }, label);

/**
 * @param {string} search
 * @param {AbortSignal} signal
 */
export function topicTree(search, signal) {
  /** @type {string[]} Each ends with a slash. */
  let open = [];
  /** @type {Set<string>} Those that the user has opened or closed, or that have opened by themselves. */
  const decided = new Set();
  /** @type {Tree} */
  let tree = { levels: [], missing: null };
  const problem = h("div");
  const body = h("div", { class: "tree" });
  const about = muted("Traffic in the last 10 minutes, and retained messages");
  const element = card("In use", about, problem, body);
  element.hidden = true;

  /** @param {string} branch */
  function toggle(branch) {
    decided.add(branch);
    open = open.includes(branch)
      ? open.filter((each) => !each.startsWith(branch))
      : [...open, branch];
    if (open.length > MOST_OPEN) {
      const oldest = open.find((each) => !branch.startsWith(each)) ?? branch;
      open = open.filter((each) => !each.startsWith(oldest));
    }
    draw();
    reload();
  }

  /** @type {(parent: string, node: TreeNode) => HTMLElement} */
  function item(parent, { name: last, branch, idleMs, retained, mayRead, mayReadBelow }) {
    const id = parent + last;
    const isOpen = branch && open.includes(`${id}/`);
    const label = last ? name(last) : muted("(empty)");
    const isTopic = idleMs !== null || retained !== null;
    const opener = button([icon("right"), !isTopic && label], () => toggle(`${id}/`), {
      style: "quiet",
    });
    [opener.ariaExpanded, opener.ariaLabel] = [String(isOpen), visible(`${id}/`)];
    const line = h(
      "div",
      { class: branch ? "branch" : "leaf" },
      branch && opener,
      isTopic && (mayRead ? watchLink(id, label) : label),
      retained !== null && badge("retained"),
      retained !== null && h("code", { class: "clip" }, excerpt(retained, 80)),
      h("span", { class: "muted total" }, idleMs !== null && `${age(idleMs / 1000)} ago`),
      mayReadBelow && watchLink(`${id}/#`, icon("live"), visible(`Watch ${id}/#`)),
    );
    return h("li", {}, line, isOpen && level(`${id}/`));
  }

  /** @type {(parent: string) => HTMLElement | undefined} */
  function level(parent) {
    const found = tree.levels.find((each) => each.parent === parent);
    const items = found?.children.map((node) => item(parent, node)) ?? [];
    return found && h("ul", {}, ...items, found.partial && h("li", { class: "muted" }, PARTIAL));
  }

  function draw() {
    const [top] = tree.levels;
    element.hidden = !top?.children.length && !top?.partial && !tree.missing;
    patch(problem, tree.missing && banner(`Some may be missing: ${tree.missing}.`, "warn"));
    patch(body, level(""));
  }

  /** @param {Tree} loaded */
  function show(loaded) {
    tree = loaded;
    draw();
    // A branch with no neighbour leaves nothing to choose.
    for (const { parent, children } of tree.levels) {
      const only = children.length === 1 && children[0]?.branch && `${parent}${children[0].name}/`;
      if (only && !decided.has(only) && open.length < MOST_OPEN) toggle(only);
    }
  }

  const load = (/** @type {AbortSignal} */ round) => api.tree(search, open, round);
  const reload = poll(signal, load, show, reportIn(problem));
  return {
    element,
    /** @param {string} text */
    find(text) {
      search = text;
      reload();
    },
  };
}
