// JSON whose numbers stay as they were written, and its display.

import { h } from "./dom.js";

const TOKEN = /("[^"\\]*(?:\\.[^"\\]*)*")(:)?|(-?\d[\d.eE+-]*|true|false|null)|[^"\dtfn-]+/g;

/** Beyond this many characters, colours would make the page slow. */
const LONGEST_COLOURED = 200_000;

/**
 * A number that JavaScript would round or spell otherwise becomes raw JSON, which `JSON.stringify` writes back as it was.
 * @param {string} text
 * @returns {any}
 */
export function parse(text) {
  return JSON.parse(text, (_, value, context) =>
    typeof value === "number" && context?.source && context.source !== String(value)
      ? JSON.rawJSON(context.source)
      : value,
  );
}

/** @param {unknown} value */
export const pretty = (value) => JSON.stringify(value, null, 2) ?? "";

/**
 * @param {unknown} value
 * @returns {value is Record<string, any>}
 */
export function isObject(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !JSON.isRawJSON(value);
}

/**
 * @param {unknown} value
 * @param {string} label
 */
export function jsonBlock(value, label) {
  const text = pretty(value);
  const tokens = text.length > LONGEST_COLOURED ? text : Array.from(text.matchAll(TOKEN), colour);
  return h("pre.code", { tabindex: 0, role: "group", "aria-label": label }, tokens);
}

/** @param {RegExpExecArray} token */
function colour([whole, string, colon, literal]) {
  if (colon) return [h("span.name", string), colon];
  if (string) return h("span.string", string);
  return literal ? h("span.literal", literal) : whole;
}

/**
 * For a number that is only drawn or rounded.
 * @param {ExactNumber} value
 */
export const approximate = (value) => Number(JSON.stringify(value));
