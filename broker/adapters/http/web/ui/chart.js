// Line charts of the history, which the pointer, a finger and the arrow keys read.

import { clock } from "../format.js";
import { h, patch, svg } from "./dom.js";

/** @import { Sample } from "../monitor.js" */

/**
 * @typedef {object} Plot
 * @property {string} title
 * @property {string} about
 * @property {[key: string, label: string][]} series
 * @property {(value: number) => string} format
 * @property {number} [least] The lowest top of the scale.
 */

/** Coordinates are percentages, stretched to the chart's size. */
const FULL = 100;

/**
 * A round number that is at least `value`, and whose half is round too.
 * @param {number} value
 */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}

/**
 * The line and the area under it, both broken where a value is unknown.
 * @param {([number, number] | null)[]} points
 */
function shapes(points) {
  let [line, area] = ["", ""];
  points.forEach((point, index) => {
    if (!point) return;
    const [x, y] = point.map((coordinate) => coordinate.toFixed(2));
    line += `${points[index - 1] ? "L" : `M${x} ${y}L`}${x} ${y}`;
    area += `${points[index - 1] ? "" : `M${x} ${FULL}`}L${x} ${y}${points[index + 1] ? "" : `V${FULL}Z`}`;
  });
  return [svg("path", { class: "area", d: area }), svg("path", { class: "line", d: line })];
}

/** @param {Plot} plot */
export function chart({ title, about, series, format, least = 2 }) {
  const legend = h("div", { class: "legend" });
  const area = h("div", { class: "plot", tabindex: 0, role: "img" });
  const scale = h("div", { class: "scale", "aria-hidden": "true" });
  const times = h("div", { class: "times", "aria-hidden": "true" });
  const header = h("header", {}, h("h2", {}, title), h("span", { class: "muted" }, about));
  const element = h(
    "section",
    { class: "card chart" },
    header,
    legend,
    h("figure", {}, scale, area, times),
  );

  /** @type {Sample[]} */
  let history = [];
  let spanMs = 1;
  /** @type {number | null} How far across the reader points. */
  let cursor = null;

  function draw() {
    const startMs = (history.at(-1)?.atMs ?? 0) - spanMs;
    const samples = history.filter(({ atMs }) => atMs >= startMs);
    const across = (/** @type {Sample} */ { atMs }) => ((atMs - startMs) / spanMs) * FULL;
    const top = ceiling(
      Math.max(least, ...samples.flatMap(({ values }) => series.map(([key]) => values[key] ?? 0))),
    );
    const read = samples.find((sample) => across(sample) >= (cursor ?? FULL));

    const lines = series.map(([key], index) => {
      /** @type {([number, number] | null)[]} */
      const points = samples.map((sample) => {
        const value = sample.values[key];
        return typeof value === "number" ? [across(sample), FULL * (1 - value / top)] : null;
      });
      return svg("g", { class: `series-${index}` }, ...shapes(points));
    });
    const grid = svg("path", {
      class: "grid",
      d: `M0 0H${FULL}M0 ${FULL / 2}H${FULL}M0 ${FULL}H${FULL}`,
    });
    const mark =
      cursor !== null && read && svg("path", { class: "cursor", d: `M${across(read)} 0V${FULL}` });
    patch(
      area,
      svg(
        "svg",
        { viewBox: `0 0 ${FULL} ${FULL}`, preserveAspectRatio: "none" },
        grid,
        ...lines,
        mark,
      ),
    );

    const readings = series.map(([key, label], index) => {
      const value = read?.values[key];
      const text = typeof value === "number" ? format(value) : "–";
      return h("span", { class: `series-${index}` }, `${label} `, h("strong", {}, text));
    });
    area.ariaLabel = `${title}: ${readings.map((reading) => reading.textContent).join(", ")}`;
    patch(legend, ...readings, mark && h("time", {}, clock(new Date(read.atMs))));
    patch(scale, ...[top, top / 2, 0].map((value) => h("span", {}, format(value))));
    patch(times, h("span", {}, `${spanMs / 60_000} min ago`), h("span", {}, "now"));
  }

  /** @param {number | null} percent */
  function point(percent) {
    cursor = percent === null ? null : Math.min(FULL, Math.max(0, percent));
    draw();
  }

  area.onpointerdown = area.onpointermove = ({ clientX }) => {
    const { left, width } = area.getBoundingClientRect();
    point(((clientX - left) / width) * FULL);
  };
  // A finger hides what it points at, so its reading stays until something else is touched.
  area.onpointerleave = ({ pointerType }) => pointerType === "mouse" && point(null);
  area.onblur = () => point(null);
  area.onkeydown = ({ key }) => {
    if (key === "ArrowLeft") point((cursor ?? FULL) - 2);
    if (key === "ArrowRight") point((cursor ?? FULL) + 2);
  };

  return {
    element,
    /** @type {(samples: Sample[], minutes: number) => void} */
    show(samples, minutes) {
      [history, spanMs] = [samples, minutes * 60_000];
      draw();
    },
  };
}
