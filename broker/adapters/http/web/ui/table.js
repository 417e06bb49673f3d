// Tables, and the bar that pages through them.

import { count } from "../format.js";
import { h, patch } from "./dom.js";
import { icon } from "./icons.js";
import { button, muted } from "./parts.js";

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: T) => import("./dom.js").Child | import("./dom.js").Child[]} cell
 * @property {boolean} [number] It is aligned right.
 * @property {boolean} [wide] It is left out on a phone.
 */

/** @param {{ number?: boolean, wide?: boolean }} column */
const style = ({ number, wide }) => [number && "number", wide && "wide"].filter(Boolean).join(" ");

/**
 * @template T
 * @param {string} label
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 */
export function table(label, columns, rows) {
  /** @param {T} row */
  const line = (row) =>
    h(
      "tr",
      {},
      ...columns.map((column) => h("td", { class: style(column) }, ...[column.cell(row)].flat())),
    );
  const titles = columns.map((column) =>
    h("th", { scope: "col", class: style(column) }, column.title),
  );
  const heads = h("thead", {}, h("tr", {}, ...titles));
  const body = h("tbody", {}, ...rows.map(line));
  return h("div", { class: "scroll" }, h("table", { "aria-label": label }, heads, body));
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
 * @param {string} label
 * @param {Column<T>[]} columns
 */
export function pagedTable(label, columns) {
  const size = 20;
  const element = h("div");
  let offset = 0;

  /** @type {(rows: T[], none?: HTMLElement) => void} */
  function show(rows, none) {
    if (offset >= rows.length) offset = 0;
    const pages = offsetPager({ offset, size, total: rows.length }, (chosen) => {
      offset = chosen;
      show(rows);
    });
    patch(
      element,
      rows.length ? table(label, columns, rows.slice(offset, offset + size)) : none,
      pages,
    );
  }

  return { element, show };
}
