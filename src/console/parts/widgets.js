// The pieces that pages are laid out with.

import { messageOf } from "./api.js";
import { fill, h } from "./dom.js";
import { prose } from "./format.js";
import { icon } from "./icons.js";

/** @import { Child } from "./dom.js" */
/** @import { IconName } from "./icons.js" */
/** @typedef {"good" | "bad" | "warn" | "accent" | "neutral"} Tone */

/**
 * @param {{title: string, about?: Child, parent?: [string, string], badges?: Child, actions?: Child}} parts
 */
export function pageHeader({ title, about, parent, badges, actions }) {
  return h(
    "header.page-header",
    parent && h("a.crumb", { href: parent[1] }, `← ${parent[0]}`),
    h("div.page-title", h("h1", { tabindex: -1 }, title), badges, h("div.actions", actions)),
    about && h("p.muted", about),
  );
}

/**
 * @param {{title: string, about?: Child, actions?: Child}} head
 * @param {Child[]} children
 */
export function card({ title, about, actions }, ...children) {
  const heading = h("div", h("h2", title), about && h("p.muted", about));
  return h(
    "section.card",
    { "aria-label": title },
    h("header", heading, h("div.actions", actions)),
    ...children,
  );
}

/**
 * @param {string} text
 * @param {Tone} [tone]
 * @param {IconName} [symbol]
 */
export const badge = (text, tone = "neutral", symbol) =>
  h(`span.badge.${tone}`, symbol && icon(symbol), text);

/**
 * @param {string} text
 * @param {Tone} tone
 */
export const status = (text, tone) => h(`span.status.${tone}`, text);

/**
 * @param {string[]} names
 * @param {number} [most]
 */
export function chips(names, most = Infinity) {
  const rest = names.length > most && h("span.muted", `+${names.length - most}`);
  if (!names.length) return h("span.muted", "None");
  return h(
    "span.chips",
    names.slice(0, most).map((name) => h("code.chip", name)),
    rest,
  );
}

/** @param {string} source */
export function sourceBadge(source) {
  const text = {
    file: "File, read-only",
    module: "Module, read-only",
    gateway: "Built in",
    issuer: "From an issuer",
  }[source];
  return text ? badge(text, "neutral", "lock") : badge("Managed here", "accent");
}

/**
 * @param {IconName} symbol
 * @param {string} title
 * @param {Child} [advice]
 * @param {Child} [action]
 */
export function empty(symbol, title, advice, action) {
  return h("div.empty", icon(symbol), h("strong", prose(title)), advice && h("p.muted", advice), action);
}

/**
 * @param {Tone} tone
 * @param {Child[]} children
 */
export function notice(tone, ...children) {
  const symbol = tone === "good" ? "allowed" : tone === "bad" || tone === "warn" ? "warning" : "info";
  return h(
    `div.notice.${tone}`,
    { role: tone === "bad" ? "alert" : "status" },
    icon(symbol),
    h("div", ...children),
  );
}

/** @param {unknown} error */
export const failure = (error) => notice("bad", prose(messageOf(error)));

/**
 * A pair without a value is left out.
 * @param {[string, Child][]} pairs
 */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    given.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

/**
 * In a narrow window each row becomes a block. A link of the class `row-link` stands for its whole row.
 * @template Row
 * @param {Row[]} rows
 * @param {[string, (row: Row) => Child][]} columns
 */
export function table(rows, columns) {
  const head = columns.map(([name]) => h("th", { scope: "col" }, name || h("span.hidden-label", "Actions")));
  /** @param {Row} row */
  const cells = (row) => columns.map(([name, cell]) => h("td", { "data-label": name }, h("div", cell(row))));
  return h(
    "div.table",
    h(
      "table",
      h("thead", h("tr", head)),
      h(
        "tbody",
        rows.map((row) => h("tr", cells(row))),
      ),
    ),
  );
}

/**
 * @param {string} current
 * @param {[string, string, string][]} all The name, the label and the address of each.
 */
export function tabs(current, all) {
  const links = all.map(([name, label, href]) =>
    h("a", { href, "aria-current": name === current && "page" }, label),
  );
  return h("nav.tabs", { "aria-label": "Sections" }, links);
}

/**
 * It is busy while its action runs, and reports a failure.
 * @param {string} label
 * @param {() => unknown} action
 * @param {{kind?: string, symbol?: IconName, name?: string}} [look] `name` is for a screen reader.
 */
export function button(label, action, { kind = "", symbol, name } = {}) {
  const attributes = { type: "button", "aria-label": name, title: !label && name };
  const element = h(`button.button.${kind}`, attributes, symbol && icon(symbol), label);
  element.addEventListener("click", () =>
    whileBusy(element, action).catch((error) => toast(messageOf(error), "bad")),
  );
  return element;
}

/**
 * `disabled` would take the keyboard's focus away.
 * @param {HTMLElement} control
 * @param {() => unknown} action
 */
export async function whileBusy(control, action) {
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  try {
    await action();
  } finally {
    control.ariaBusy = null;
  }
}

/**
 * @param {string} text
 * @param {string} what
 */
export function copyable(text, what) {
  const copy = () => navigator.clipboard.writeText(text).then(() => toast(`Copied the ${what}`));
  return h(
    "span.copyable",
    h("code", text),
    button("", copy, { kind: "quiet", symbol: "copy", name: `Copy the ${what}` }),
  );
}

/**
 * A part of a page that loads by itself, so that its delay or failure does not hold up the rest.
 * @param {Promise<Child>} content
 */
export function later(content) {
  const box = h("div.later", h("div.skeleton", { "aria-busy": "true" }));
  content.then(
    (loaded) => fill(box, loaded),
    (error) => fill(box, failure(error)),
  );
  return box;
}

export const toasts = h("div.toasts", { role: "status" });

/**
 * @param {string} text
 * @param {"good" | "bad"} [tone]
 */
export function toast(text, tone = "good") {
  const element = h(
    `div.toast.${tone}`,
    icon(tone === "good" ? "allowed" : "warning"),
    h("span", prose(text)),
  );
  toasts.append(element);
  setTimeout(() => element.remove(), tone === "good" ? 4000 : 10_000);
}
