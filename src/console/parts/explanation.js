// Why a call is allowed or refused, policy by policy.

import { cedarBlock } from "./cedar.js";
import { h } from "./dom.js";
import { count, prose, words } from "./format.js";
import { icon } from "./icons.js";
import { links } from "./navigation.js";
import { badge } from "./widgets.js";

const OUTCOMES = {
  holds: "holds",
  does_not_hold: "does not hold",
  errors: "fails with an error",
  unknown: "could not be evaluated",
  unvalidated: "no longer fits this tool",
  out_of_scope: "is for other principals",
};

/**
 * @param {"good" | "bad" | "warn"} tone
 * @param {string} title
 * @param {import("./dom.js").Child} [detail]
 */
export function verdict(tone, title, detail) {
  const symbol = /** @type {const} */ ({ good: "allowed", bad: "refused", warn: "warning" })[tone];
  return h(
    `div.verdict.${tone}`,
    { role: "status" },
    icon(symbol),
    h("div", h("strong", title), detail && h("p", typeof detail === "string" ? prose(detail) : detail)),
  );
}

/** @param {Explanation} explanation */
export function explained(explanation) {
  const { allowed, reason, message } = explanation;
  const head = allowed
    ? verdict("good", "Allowed")
    : verdict("bad", `Refused: ${words(reason ?? "").toLowerCase()}`, message);
  return h("div.stack", head, reasoning(explanation));
}

/** @param {Explanation} explanation */
export function reasoning({ reason, causes, deciding, nearest_permit, others }) {
  const untold = causes.filter(
    (cause) => cause.reason !== reason || (!cause.policy && !deciding.length && !nearest_permit),
  );
  return h(
    "div.stack",
    untold.map((cause) => h("p", badge(words(cause.reason), "bad"), " ", prose(cause.message ?? ""))),
    deciding.length > 0 && [h("h3", "Decided by"), deciding.map(evaluation)],
    nearest_permit && [h("h3", "No permit holds. The nearest:"), evaluation(nearest_permit)],
    others.length > 0 &&
      h(
        "details",
        h("summary", `${count(others.length, "other rule")} in scope`),
        h("div.stack", others.map(evaluation)),
      ),
  );
}

/** @param {Citation} policy */
export function cited({ id, effect }) {
  return [
    badge(effect, effect === "permit" ? "good" : "bad"),
    h("a", { href: links.policy(id) }, h("strong", id)),
  ];
}

/** @param {Evaluation} one */
function evaluation(one) {
  const { outcome, error, shadow, file, line, failed, values } = one;
  const read = values.map(({ name, value }) => [
    h("dt", h("code", name)),
    h("dd", value === null ? "absent" : h("code", shown(value))),
  ]);
  const parts = [
    failed.length > 0 && h("div", h("small", "This part is false"), cedarBlock(failed.join("\n"))),
    read.length > 0 && h("div", h("small", "It read"), h("dl.facts", read)),
  ].filter(Boolean);
  const said = `${OUTCOMES[outcome]}${error ? `: ${error}` : ""}`;
  return h(
    "div.rule.boxed",
    h("header", cited(one), h("span", said), shadow && badge("Shadow"), h("small", `${file}:${line}`)),
    parts,
  );
}

/**
 * An entity comes as its name in a string, which would be hard to read in a second pair of quotes.
 * @param {unknown} value
 * @returns {string}
 */
function shown(value) {
  if (Array.isArray(value)) return `[${value.map(shown).join(", ")}]`;
  return typeof value === "string" && /^[A-Z]\w+::".*"$/.test(value) ? value : JSON.stringify(value);
}
