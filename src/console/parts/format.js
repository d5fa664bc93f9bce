// Numbers, times and names as people read them.

import { h } from "./dom.js";

const RELATIVE = new Intl.RelativeTimeFormat("en");

/** @param {unknown} value */
export function number(value) {
  return Number.isInteger(value) ? Number(value).toLocaleString("en") : JSON.stringify(value);
}

/**
 * @param {number} amount
 * @param {string} noun
 */
export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** @param {number} amount */
export function milliseconds(amount) {
  return amount < 1000
    ? `${Number(amount.toPrecision(3))} ms`
    : `${Number((amount / 1000).toPrecision(3))} s`;
}

/**
 * `2027-01-31 09:00:00`, in the browser's zone.
 * @param {string | number} time
 */
export function localTime(time) {
  const date = new Date(time);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000)
    .toISOString()
    .slice(0, 19)
    .replace("T", " ");
}

/** @param {string} time */
export const exactTime = (time) => h("time", { datetime: time, title: time }, localTime(time));

/** @param {string} time */
export function relativeTime(time) {
  const minutes = (Date.parse(time) - Date.now()) / 60_000;
  /** @type {[Intl.RelativeTimeFormatUnit, number]} */
  const [unit, size] =
    Math.abs(minutes) < 90 ? ["minute", 1] : Math.abs(minutes) < 2880 ? ["hour", 60] : ["day", 1440];
  const text =
    Math.abs(minutes) < 1
      ? minutes > 0.5
        ? "in a moment"
        : "just now"
      : RELATIVE.format(Math.round(minutes / size), unit);
  return h("time", { datetime: time, title: localTime(time) }, text);
}

/**
 * The gateway's messages put names between backticks.
 * @param {string} text
 */
export const prose = (text) => text.split(/`([^`]*)`/).map((part, at) => (at % 2 ? h("code", part) : part));

/** @param {string} name In snake case. */
export const words = (name) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");
