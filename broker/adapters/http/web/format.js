// Turns numbers, times and other people's text into what the page shows.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const BRIEF = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
/** Control characters, and those that reorder or hide the text around them. */
const UNSEEN = /[\p{Cc}\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff]/gu;

/** @param {number} value */
export const count = (value) => WHOLE.format(value);

/** @param {number} value */
export const brief = (value) => BRIEF.format(value < 100 ? Math.round(value * 10) / 10 : value);

/** @param {number} perSecond */
export const rate = (perSecond) => `${brief(perSecond)}/s`;

/** @type {(value: number, noun: string) => string} */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/**
 * @param {number} value
 * @param {[number, string][]} units The size and name of each, largest first.
 */
function scaled(value, units) {
  const [size, unit] = units.find(([size]) => value >= size) ?? units.at(-1) ?? [1, ""];
  return `${Number((value / size).toPrecision(value / size < 1000 ? 3 : 4))} ${unit}`;
}

/** @param {number} value */
export const bytes = (value) =>
  scaled(value, [
    [2 ** 40, "TiB"],
    [2 ** 30, "GiB"],
    [2 ** 20, "MiB"],
    [2 ** 10, "KiB"],
    [1, "B"],
  ]);

/** @param {number} seconds */
export const delay = (seconds) =>
  seconds
    ? scaled(seconds, [
        [86_400, "d"],
        [3600, "h"],
        [60, "min"],
        [1, "s"],
        [1e-3, "ms"],
        [1e-6, "µs"],
      ])
    : "0";

/** @param {number} seconds */
export function age(seconds) {
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (hours >= 24) return `${Math.floor(hours / 24)} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min` : `${Math.floor(seconds)} s`;
}

/** @type {(value: number, digits?: number) => string} */
const padded = (value, digits = 2) => String(value).padStart(digits, "0");

/** @param {Date} date */
export const clock = (date) =>
  [date.getHours(), date.getMinutes(), date.getSeconds()].map((part) => padded(part)).join(":");

/** @param {Date} date */
export const day = (date) =>
  `${date.getFullYear()}-${padded(date.getMonth() + 1)}-${padded(date.getDate())}`;

/**
 * The local time to the millisecond, after the date unless that is today.
 * @param {number} unixNs
 */
export function moment(unixNs) {
  const date = new Date(unixNs / 1e6);
  const time = `${clock(date)}.${padded(date.getMilliseconds(), 3)}`;
  return day(date) === day(new Date()) ? time : `${day(date)} ${time}`;
}

/**
 * Spells out the characters with which a text could pass for another.
 * @param {string} text
 * @param {string} [kept] Those to leave alone.
 */
export function visible(text, kept = "") {
  return text.replace(UNSEEN, (character) => {
    if (kept.includes(character)) return character;
    if (character === "\n") return "\\n";
    return `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  });
}

/** @param {unknown} error */
export function reason(error) {
  const text = visible(error instanceof Error ? error.message : String(error));
  // The broker's sentences have no capital and no full stop.
  return text
    .replace(/^[a-z]+:? /, (word) => word.charAt(0).toUpperCase() + word.slice(1))
    .replace(/\.?$/, ".");
}

/**
 * One word of a shell command, safe to paste whatever it holds.
 * @param {string} word
 */
export const quoted = (word) =>
  /^[\w./:%-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
