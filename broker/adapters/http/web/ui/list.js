// A searchable table of which the broker sends one page at a time, so its length costs nothing here.

import { Silence } from "../api.js";
import { plural } from "../format.js";
import { poll } from "../poll.js";
import { remember } from "../route.js";
import { h, patch } from "./dom.js";
import { search, select } from "./fields.js";
import { empty, failure, loading } from "./parts.js";
import { offsetPager, table } from "./table.js";

const PAGE_SIZE = 50;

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
 * @param {import("./table.js").Column<T>[]} options.columns
 * @param {() => HTMLElement} options.none What to show if there are no rows at all.
 * @param {{ key: string, label: string, choices: [string, string][] }} [options.filter]
 * @param {(page: import("../shapes.js").Page<T>) => void} [options.loaded]
 * @param {URLSearchParams} parameters
 * @param {AbortSignal} signal
 */
export function list({ noun, load, columns, none, filter, loaded }, parameters, signal) {
  const query = {
    search: parameters.get("search") ?? "",
    offset: Math.max(0, Math.floor(Number(parameters.get("offset"))) || 0),
    ...(filter && { [filter.key]: parameters.get(filter.key) ?? "" }),
  };
  const summary = h("span", { class: "muted total" });
  const problem = h("div");
  const body = h("div", {}, loading());
  const footer = h("div");

  /** @param {Record<string, string | number>} changes */
  function change(changes) {
    Object.assign(query, { offset: 0 }, changes);
    remember(query);
    reload();
  }

  /** @param {import("../shapes.js").Page<T>} page */
  function show(page) {
    const { items, matched } = page;
    if (query.offset && query.offset >= matched) {
      return change({ offset: Math.max(0, Math.ceil(matched / PAGE_SIZE) - 1) * PAGE_SIZE });
    }
    loaded?.(page);
    const narrowed = Object.values(query).some(Boolean);
    const unmatched = () =>
      empty("search", `No ${noun} matches`, "Search looks for the text anywhere, in either case.");
    patch(problem);
    patch(summary, plural(matched, noun), query.search && " found");
    patch(body, items.length ? table(`${noun}s`, columns, items) : narrowed ? unmatched() : none());
    patch(footer, offsetPager({ offset: query.offset, size: PAGE_SIZE, total: matched }, turn));
  }

  /** @param {number} offset */
  function turn(offset) {
    change({ offset });
    scrollTo(0, 0);
  }

  /** @param {AbortSignal} signal */
  function ask(signal) {
    const given = Object.entries(query).filter(([, value]) => value);
    return load({ ...Object.fromEntries(given), limit: PAGE_SIZE }, signal);
  }

  const reload = poll(signal, ask, show, (error) => {
    body.querySelector(".loading")?.remove();
    reportIn(problem)(error);
  });
  const box = search(`Search ${noun}s`, query.search, (text) => change({ search: text }));
  const choice =
    filter &&
    select(filter.label, filter.choices, parameters.get(filter.key) ?? "", (value) =>
      change({ [filter.key]: value }),
    );
  return h(
    "section",
    { class: "card" },
    h("div", { class: "bar" }, box, choice, summary),
    problem,
    body,
    footer,
  );
}
