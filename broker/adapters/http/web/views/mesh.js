// The picture of the brokers and their links.

import { bytes, plural, rate, visible } from "../format.js";
import { svg } from "../ui/dom.js";

/** @import { Broker, Overview } from "../shapes.js" */
/** @import { Rates } from "../rates.js" */
/** @typedef {{ x: number, y: number }} Point */

const BOX = { width: 184, height: 76 };
const MARGIN = 20;
const LONGEST_ADDRESS = 21;
/** With more, the links' labels would cover each other. The table still has their rates. */
const MOST_LABELLED = 6;

/**
 * Places on an ellipse, the first at the top.
 * @param {number} total
 * @returns {Point[]}
 */
function places(total) {
  const [across, down] = [Math.max(160, total * 42), Math.max(total === 2 ? 105 : 145, total * 32)];
  return Array.from({ length: total }, (_, index) => {
    const angle = (2 * Math.PI * index) / total;
    return { x: Math.round(across * Math.sin(angle)), y: Math.round(-down * Math.cos(angle)) };
  });
}

/** @type {(from: Point, to: Point, style: string) => SVGElement} */
const line = (from, to, style) =>
  svg("path", { class: style, d: `M${from.x} ${from.y}L${to.x} ${to.y}` });

/** @type {(at: Point, style: string, address: string, ...lines: (string | Node)[][]) => SVGElement} */
function box({ x, y }, style, address, ...lines) {
  const text = visible(address);
  const short = text.length > LONGEST_ADDRESS ? `${text.slice(0, 11)}…${text.slice(-9)}` : text;
  return svg(
    "g",
    { class: `broker ${style}`, transform: `translate(${x} ${y})` },
    svg("title", {}, text),
    svg("rect", { x: -BOX.width / 2, y: -BOX.height / 2, ...BOX, rx: 12 }),
    svg("text", { class: "address", y: -14 }, short),
    ...lines.map((parts, index) => svg("text", { y: 6 + 18 * index }, ...parts)),
  );
}

/** @type {(broker: Broker, at: Point, own: boolean, rates: Rates) => SVGElement} */
function brokerBox(broker, at, own, rates) {
  const serving = broker.state === "serving";
  const [received, sent] = ["received", "sent"].map((counter) => {
    const value = rates.of(`${counter} ${broker.id}`);
    return value === null ? "–" : rate(value);
  });
  const about = serving ? plural(broker.clients, "client") : broker.state;
  return box(
    at,
    `${own ? "own" : ""} ${serving ? "" : "unsettled"}`,
    broker.address,
    [own ? `this broker · ${about}` : about],
    [
      svg("tspan", { class: "series-0" }, `${received} in`),
      " · ",
      svg("tspan", { class: "series-1" }, `${sent} out`),
    ],
  );
}

/**
 * What moves on a link of this broker: dots in each direction that carries something, and the rates.
 * @type {(own: Point, peer: Point, id: string, rates: Rates, labelled: boolean) => SVGElement}
 */
function traffic(own, peer, id, rates, labelled) {
  const [sent, received] = [rates.of(`to ${id}`) ?? 0, rates.of(`from ${id}`) ?? 0];
  const label = svg(
    "g",
    { class: "traffic", transform: `translate(${(own.x + peer.x) / 2} ${(own.y + peer.y) / 2})` },
    svg("rect", { x: -48, y: -20, width: 96, height: 40, rx: 8 }),
    svg("text", { class: "series-1", y: -4 }, `↓ ${bytes(Math.round(sent))}/s`),
    svg("text", { class: "series-0", y: 12 }, `↑ ${bytes(Math.round(received))}/s`),
  );
  const outward = line(own, peer, sent ? "flow series-1" : "");
  const inward = line(peer, own, received ? "flow series-0" : "");
  return svg("g", {}, outward, inward, labelled && label);
}

/**
 * @param {Overview} overview
 * @param {Rates} rates
 */
export function mesh({ self, brokers, unreachable }, rates) {
  const ordered = brokers.toSorted((a, b) => Number(b.id === self) - Number(a.id === self));
  const points = places(ordered.length + unreachable.length);
  const at = (/** @type {number} */ index) => points[index] ?? { x: 0, y: 0 };

  const links = ordered.flatMap((from, i) =>
    ordered.slice(0, i).map((to, j) => {
      const linked = from.linkedTo.includes(to.id) || to.linkedTo.includes(from.id);
      return line(at(i), at(j), linked ? "link" : "link broken");
    }),
  );
  const labelled = points.length <= MOST_LABELLED;
  const flows = ordered
    .slice(1)
    .map(({ id }, index) => traffic(at(0), at(index + 1), id, rates, labelled));
  const lostLinks = unreachable.map((_, index) =>
    line(at(0), at(ordered.length + index), "link broken"),
  );
  const lost = unreachable.map(({ address }, index) =>
    box(at(ordered.length + index), "lost", address, ["unreachable"]),
  );
  const boxes = ordered.map((broker, index) =>
    brokerBox(broker, at(index), broker.id === self, rates),
  );

  const width = Math.max(500, 2 * Math.max(...points.map(({ x }) => x)) + BOX.width + 2 * MARGIN);
  const [top, bottom] = [at(0).y, Math.max(...points.map(({ y }) => y))];
  const height = Math.max(300, bottom - top + BOX.height + 2 * MARGIN);
  const attributes = {
    viewBox: `${-width / 2} ${(top + bottom - height) / 2} ${width} ${height}`,
    class: labelled ? "" : "crowded",
    role: "img",
    "aria-label": `${plural(brokers.length, "broker")} and their links; ${unreachable.length} unreachable`,
  };
  return svg("svg", attributes, ...links, ...lostLinks, ...flows, ...boxes, ...lost);
}
