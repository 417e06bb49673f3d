// Tables that sort and hold still under the pointer, and the bar that pages through them.

import { count } from "../format.js";
import { refreshes } from "../poll.js";
import { keyOf, sorted } from "./columns.js";
import { h, patch } from "./dom.js";
import { icon } from "./icons.js";
import { button, muted } from "./parts.js";

/** @import { Column } from "./columns.js" */

/**
 * @template T
 * @typedef {object} Layout
 * @property {string} label
 * @property {Column<T>[]} columns
 * @property {(row: T) => string | number} identify
 */

/** @type {(column: Column<any>, order: string, sort: (order: string) => void) => HTMLElement} */
function columnHead(column, order, sort) {
  const key = keyOf(column);
  const direction = order === key ? "ascending" : order === `-${key}` && "descending";
  const falls = direction ? direction === "ascending" : column.number;
  const style = column.value ? column.number && "number" : "number unsorted";
  return h(
    "th",
    { scope: "col", class: style, "aria-sort": direction },
    column.value ? button(column.title, () => sort(falls ? `-${key}` : key)) : column.title,
  );
}

/** @type {<T>(column: Column<T>, row: T) => HTMLElement} */
const cell = (column, row) =>
  h(
    "td",
    { class: column.number && "number", "data-title": column.value && column.title },
    h("div", {}, ...[column.cell(row)].flat()),
  );

/**
 * While the mouse is on its rows, their figures change but they keep their places, so that a click
 * meets the row that it was aimed at.
 * @template T
 * @param {Layout<T>} layout
 * @param {(order: string) => void} sort
 */
export function table({ label, columns, identify }, sort) {
  const element = h("div", { class: "scroll" });
  /** @type {{ rows: T[], order: string, none?: HTMLElement }} */
  let latest = { rows: [], order: "" };
  /** @type {T[]} */
  let shown = [];
  /** @type {number | null} The count of refreshes when it was held: the user's own change shows. */
  let heldAt = null;

  function draw() {
    const fresh = new Map(latest.rows.map((row) => [identify(row), row]));
    const isHeld = heldAt === refreshes();
    shown = isHeld ? shown.map((row) => fresh.get(identify(row)) ?? row) : latest.rows;
    // Patching takes its nodes apart, and this one may be drawn again.
    if (!shown.length) return patch(element, latest.none?.cloneNode(true));
    const lines = shown.map((row) =>
      h(
        "tr",
        { class: !fresh.has(identify(row)) && "stale" },
        ...columns.map((it) => cell(it, row)),
      ),
    );
    const heads = h("tr", {}, ...columns.map((column) => columnHead(column, latest.order, sort)));
    patch(
      element,
      h("table", { "aria-label": label }, h("thead", {}, heads), h("tbody", {}, ...lines)),
    );
  }

  function release() {
    if (heldAt === null) return;
    heldAt = null;
    draw();
  }

  element.onpointermove = ({ pointerType, target }) => {
    const isOnRows = target instanceof Element && target.closest("tbody");
    if (pointerType === "mouse" && isOnRows) heldAt = refreshes();
    else release();
  };
  element.onpointerleave = release;

  /** @type {(rows: T[], order: string, none?: HTMLElement) => void} */
  function show(rows, order, none) {
    latest = { rows, order, none };
    draw();
  }

  return { element, show, release };
}

/**
 * @param {string} summary
 * @param {(() => void) | false} previous
 * @param {(() => void) | false} next
 */
export function pager(summary, previous, next) {
  const stay = () => {};
  return h(
    "footer",
    { class: "bar" },
    h("span", { class: "grow" }, muted(summary)),
    button("Previous", previous || stay, { icon: "left", disabled: !previous }),
    button(["Next", icon("right")], next || stay, { disabled: !next }),
  );
}

/**
 * The pager of a list whose length is known. One that fits a page needs none.
 * @param {{ offset: number, size: number, total: number }} page
 * @param {(offset: number) => void} go
 */
export function offsetPager({ offset, size, total }, go) {
  if (total <= size) return null;
  const end = Math.min(offset + size, total);
  return pager(
    `${count(offset + 1)}–${count(end)} of ${count(total)}`,
    offset > 0 && (() => go(Math.max(0, offset - size))),
    end < total && (() => go(end)),
  );
}

/**
 * A table that is given all its rows, and shows a page of them.
 * @template T
 * @param {Layout<T>} layout
 * @param {string} [order] By default, that of the first column.
 */
export function pagedTable(layout, order = keyOf(layout.columns[0] ?? { title: "" })) {
  const size = 20;
  const body = table(layout, (chosen) => turn(0, chosen));
  const footer = h("div");
  let offset = 0;
  /** @type {[T[], HTMLElement?]} */
  let latest = [[]];

  /** @type {(first: number, chosen?: string) => void} */
  function turn(first, chosen = order) {
    [offset, order] = [first, chosen];
    show(...latest);
  }

  /** @type {(rows: T[], none?: HTMLElement) => void} */
  function show(rows, none) {
    latest = [rows, none];
    if (offset >= rows.length) offset = 0;
    body.show(sorted(rows, layout.columns, order).slice(offset, offset + size), order, none);
    patch(footer, offsetPager({ offset, size, total: rows.length }, turn));
  }

  return { element: h("div", {}, body.element, footer), show };
}
