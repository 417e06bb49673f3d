// A searchable table of which the broker sends one page at a time, so its length costs nothing here.

import { Silence } from "../api.js";
import { count, plural } from "../format.js";
import { poll } from "../poll.js";
import { remember } from "../route.js";
import { columnOf, keyOf, sorted } from "./columns.js";
import { h, patch } from "./dom.js";
import { search, select } from "./fields.js";
import { banner, empty, failure, loading } from "./parts.js";
import { offsetPager, table } from "./table.js";

const PAGE_SIZE = 50;
/** The broker has one order for a list. For another the page takes so many rows, and sorts them. */
const MOST_SORTED = 1000;

/**
 * Shows why a poll failed, unless the whole page already says that the broker is gone.
 * @param {Element} place
 * @returns {(error: unknown) => void}
 */
export const reportIn = (place) => (error) =>
  patch(place, !(error instanceof Silence) && failure(error));

/**
 * @template T
 * @param {object} options
 * @param {string} options.noun What a row is.
 * @param {import("../api.js").Lister<T>} options.load
 * @param {import("./columns.js").Column<T>[]} options.columns The first is the name.
 * @param {(row: T) => string} options.identify
 * @param {() => HTMLElement} options.none What to show if there are no rows at all.
 * @param {{ key: string, words: string }} [options.brokersOrder] Unless that is by name, in either direction.
 * @param {{ key: string, label: string, choices: [string, string][] }} [options.filter]
 * @param {(page: import("../shapes.js").Page<T>) => void} [options.loaded]
 * @param {(text: string) => void} [options.searched]
 * @param {URLSearchParams} parameters
 * @param {AbortSignal} signal
 */
export function list(options, parameters, signal) {
  const { noun, load, columns, identify, none, brokersOrder, filter, loaded, searched } = options;
  const byName = keyOf(columns[0] ?? { title: "" });
  const narrowing = {
    search: parameters.get("search") ?? "",
    ...(filter && { [filter.key]: parameters.get(filter.key) ?? "" }),
  };
  const askedOrder = parameters.get("sort") ?? "";
  let order = columnOf(columns, askedOrder) ? askedOrder : (brokersOrder?.key ?? byName);
  let offset = Math.max(0, Math.floor(Number(parameters.get("offset"))) || 0);

  const summary = h("span", { class: "muted total" });
  const problem = h("div", {}, loading());
  const body = table({ label: `${noun}s`, columns, identify }, (chosen) => {
    remember({ sort: (order = chosen) });
    go(0);
  });
  const footer = h("div");
  const isSortedHere = () =>
    brokersOrder ? order !== brokersOrder.key : columnOf(columns, order) !== columns[0];

  /** @param {number} first */
  function go(first) {
    remember({ ...narrowing, offset: (offset = first) });
    body.release();
    reload();
  }

  /** @param {AbortSignal} signal */
  function ask(signal) {
    const given = Object.fromEntries(Object.entries(narrowing).filter(([, value]) => value));
    if (isSortedHere()) return load({ ...given, limit: MOST_SORTED }, signal);
    return load({ ...given, reverse: order === `-${byName}`, offset, limit: PAGE_SIZE }, signal);
  }

  /** @param {import("../shapes.js").Page<T>} page */
  function show(page) {
    const { items, matched } = page;
    const total = isSortedHere() ? items.length : matched;
    if (offset && offset >= total)
      return go(Math.max(0, Math.ceil(total / PAGE_SIZE) - 1) * PAGE_SIZE);
    loaded?.(page);
    const rows = isSortedHere()
      ? sorted(items, columns, order).slice(offset, offset + PAGE_SIZE)
      : items;
    const unmatched = () =>
      empty("search", `No ${noun} matches`, "Search looks for the text anywhere, in either case.");
    const cut = `Only the first ${count(MOST_SORTED)} ${brokersOrder?.words ?? "by name"} are in this order. Search to narrow the list.`;
    patch(
      problem,
      isSortedHere() && matched > MOST_SORTED && banner(cut, "warn"),
      page.missing && banner(`This list is not whole: ${page.missing}.`, "warn"),
    );
    patch(summary, plural(matched, noun), narrowing.search && " found");
    body.show(rows, order, Object.values(narrowing).some(Boolean) ? unmatched() : none());
    patch(footer, offsetPager({ offset, size: PAGE_SIZE, total }, turn));
  }

  /** @param {number} first */
  function turn(first) {
    go(first);
    scrollTo(0, 0);
  }

  /** @type {(key: string, value: string) => void} */
  function narrow(key, value) {
    Object.assign(narrowing, { [key]: value });
    searched?.(narrowing.search);
    go(0);
  }

  const reload = poll(signal, ask, show, reportIn(problem));
  const box = search(`Search ${noun}s`, narrowing.search, (text) => narrow("search", text));
  const choice =
    filter &&
    select(filter.label, filter.choices, parameters.get(filter.key) ?? "", (value) =>
      narrow(filter.key, value),
    );
  const bar = h("div", { class: "bar" }, box, choice, summary);
  return h("section", { class: "card" }, bar, problem, body.element, footer);
}
