// A card for each tool: its schema, and the check that guards it.

import { get } from "./api.js";
import { h } from "./dom.js";
import { words } from "./format.js";
import { icon } from "./icons.js";
import { jsonBlock } from "./json.js";
import { links } from "./navigation.js";
import { paged } from "./paged.js";
import { argumentsOf } from "./schema.js";
import { mayRead } from "./session.js";
import { badge } from "./widgets.js";

/** @import { Child } from "./dom.js" */

export const APP_ROLES = ["public", "basic", "privileged", "admin"];

/**
 * @param {{endpoint: string, server?: string}} where
 * @param {Child} none
 */
export function toolCards(where, none) {
  return paged({
    noun: "tools",
    limit: 24,
    load: (query) => get("catalog/tools", { ...where, ...query }),
    show: (/** @type {Tool[]} */ tools) =>
      h(
        "div.tools",
        tools.map((tool) => toolCard(tool, where.endpoint)),
      ),
    none,
  });
}

/**
 * Without a model or an inline schema, a query takes no arguments.
 * @param {string | null | undefined} model
 * @param {boolean} [hasInlineSchema]
 */
export function modelBadge(model, hasInlineSchema) {
  return model
    ? badge("Generated model found", "good", "check")
    : badge("No generated model", hasInlineSchema ? "neutral" : "warn");
}

/**
 * @param {Tool} tool
 * @param {string} endpoint
 */
function toolCard(tool, endpoint) {
  const { description, inputSchema } = tool.definition;
  const rows = argumentsOf(inputSchema).map(({ name, type, isRequired, description }) =>
    h(
      "li",
      h("code", name),
      h("span.type", ` ${type}${isRequired ? ", required" : ""}`),
      description && h("small", description),
    ),
  );
  const schema = h("details", h("summary", "JSON Schema"));
  schema.addEventListener("toggle", () => schema.append(jsonBlock(inputSchema, "JSON Schema")), {
    once: true,
  });
  const badges = [
    badge(words(tool.kind === "builtin" ? "built_in" : tool.kind)),
    tool.kind === "query" && modelBadge(tool.model, tool.has_inline_schema),
    tool.has_inline_schema && badge("Inline schema"),
    tool.is_held && badge("Held back", "bad", "warning"),
  ];
  const actions = [
    mayRead("policies") &&
      h("a.button.quiet", { href: links.whatIf({ tool: tool.name, endpoint }) }, "What if"),
    h("a.button", { href: links.endpoint(endpoint, { tab: "test", tool: tool.name }) }, icon("play"), "Test"),
  ];
  return h(
    "article.card.tool",
    { "aria-label": tool.name },
    h("header", h("div", h("h2", h("code", tool.name)), h("div.chips", badges)), h("div.actions", actions)),
    h(
      "div.card-body",
      typeof description === "string" && h("p.description", description),
      rows.length ? h("ul.argument-list", rows) : h("p.muted", "It declares no arguments."),
      schema,
    ),
    h(
      "footer",
      icon("policy"),
      h(
        "div",
        h("span", guardOf(tool)),
        h("small", "In policies: ", h("code", `Action::${JSON.stringify(tool.id)}`)),
      ),
    ),
  );
}

/**
 * What the standard policies ask of a caller.
 * @param {Tool} tool
 * @returns {import("./dom.js").Leaf[]}
 */
function guardOf({ kind, guard: { privileges, permission, binding, capability } }) {
  if (kind === "query") {
    const needs = Object.entries(privileges ?? {}).filter(([, entities]) => entities.length);
    if (!needs.length) return ["It names no entity, so only a policy of your own can allow it"];
    return needs.flatMap(([operation, entities], at) => [
      at ? " and " : "Needs ",
      `${operation} on `,
      h("code", entities.join(", ")),
    ]);
  }
  if (kind === "automation") {
    if (!permission) return ["It has no permission record, so it is refused"];
    return [
      `Needs role ${permission.role} (${APP_ROLES[permission.role - 1]}) in the app `,
      h("code", permission.app),
    ];
  }
  const bound = binding ? ["a binding to ", h("code", binding)] : [];
  const capable = capability ? [binding && " and ", "the capability ", h("code", capability)] : [];
  return ["Needs ", ...bound, ...capable];
}
