// The columns of tables, and the order of rows by one of them.

import { count } from "../format.js";
import { amount, muted, name } from "./parts.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: T) => Child | Child[]} cell
 * @property {(row: T) => string | number | null | undefined} [value] What it sorts by.
 * @property {boolean} [number] It is aligned right, and sorts from the greatest at first.
 */

const ALPHABET = new Intl.Collator("en", { numeric: true });

/**
 * @template T
 * @param {string} title
 * @param {(row: T) => string | null | undefined} value
 * @param {Column<T>["cell"]} [cell]
 * @returns {Column<T>}
 */
export function text(title, value, cell) {
  const plain = (/** @type {T} */ row) => (value(row) ? name(value(row) ?? "") : muted("–"));
  return { title, value, cell: cell ?? plain };
}

/**
 * @template T
 * @param {string} title
 * @param {(row: T) => number | null | undefined} value
 * @param {(value: number, row: T) => Child} [format]
 * @returns {Column<T>}
 */
export function figure(title, value, format = count) {
  const cell = (/** @type {T} */ row) => amount(value(row), (known) => format(known, row));
  return { title, value, number: true, cell };
}

/**
 * @template T
 * @param {Column<T>["cell"]} cell
 * @returns {Column<T>}
 */
export const actions = (cell) => ({ title: "Actions", number: true, cell });

/**
 * An order is written as a column's key, after a minus sign if it is falling.
 * @param {{ title: string }} column
 */
export const keyOf = ({ title }) => title.toLowerCase().replaceAll(" ", "-");

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {string} order
 */
export const columnOf = (columns, order) =>
  columns.find((column) => column.value && keyOf(column) === order.replace(/^-/, ""));

/**
 * Rows whose value is unknown come last, in either direction.
 * @template T
 * @param {T[]} rows
 * @param {Column<T>[]} columns
 * @param {string} order
 */
export function sorted(rows, columns, order) {
  const value = columnOf(columns, order)?.value;
  if (!value) return rows;
  const direction = order.startsWith("-") ? -1 : 1;
  return rows.toSorted((first, second) => {
    const [a, b] = [value(first) ?? null, value(second) ?? null];
    if (a === null || b === null) return Number(a === null) - Number(b === null);
    return direction * (typeof a === "number" ? a - Number(b) : ALPHABET.compare(a, String(b)));
  });
}
