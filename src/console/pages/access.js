// The access matrix: who can use what, a window of it at a time.

import { get } from "../parts/api.js";
import { cedarBlock } from "../parts/cedar.js";
import { fill, h } from "../parts/dom.js";
import { cited, verdict } from "../parts/explanation.js";
import { number, words } from "../parts/format.js";
import { debounced, dialog, input } from "../parts/forms.js";
import { icon } from "../parts/icons.js";
import { links } from "../parts/navigation.js";
import { paged } from "../parts/paged.js";
import { button, chips, empty, facts } from "../parts/widgets.js";

const COLUMNS = 9;

const LOOKS = /** @type {const} */ ({
  always: { tone: "good", symbol: "check", label: "Always" },
  conditional: { tone: "warn", symbol: "info", label: "On a condition" },
  never: { tone: "neutral", symbol: "close", label: "Never" },
});

export async function accessTab() {
  const search = input({ type: "search", placeholder: "Search tools", "aria-label": "Search tools" });
  const range = h("span.muted");
  /** @type {Page<string>} */
  let tools = { total: 0, items: [] };
  let first = 0;
  /** @param {number} to */
  const slide = (to) => {
    first = to;
    list.dispatchEvent(new Event("reload"));
  };
  const left = button("←", () => slide(Math.max(0, first - COLUMNS)), { name: "Previous tools" });
  const right = button("→", () => slide(first + COLUMNS), { name: "Next tools" });
  search.addEventListener(
    "input",
    debounced(() => slide(0)),
  );

  const list = await paged({
    noun: "agents, users and groups",
    limit: 25,
    load: async (query) => {
      /** @type {Page<AccessRow> & {tools: Page<string>}} */
      const page = await get("policies/access", {
        ...query,
        tool_search: search.value,
        tool_offset: first,
        tool_limit: COLUMNS,
      });
      tools = page.tools;
      fill(
        range,
        tools.total > 0 &&
          `Tools ${number(first + 1)} to ${number(first + tools.items.length)} of ${number(tools.total)}`,
      );
      [left.disabled, right.disabled] = [first === 0, first + COLUMNS >= tools.total];
      return page;
    },
    show: (/** @type {AccessRow[]} */ rows) =>
      tools.total ? matrix(rows, tools.items) : empty("search", "No tools match"),
    controls: [h("div.search", icon("search"), search), h("div.actions.end", range, left, right)],
    none: empty("agent", "Nobody is in the roster yet"),
  });
  const legend = Object.values(LOOKS).map(({ tone, symbol, label }) =>
    h("span", h(`span.cell.${tone}`, icon(symbol)), label),
  );
  return [
    h("div.card", list),
    h("div.legend", legend, h("span", "A group's row is for a member who holds nothing else.")),
  ];
}

/**
 * @param {AccessRow[]} rows
 * @param {string[]} tools
 */
function matrix(rows, tools) {
  const heads = tools.map((tool) =>
    h(
      "th",
      { scope: "col" },
      tool.split(/(?<=[._@])/).map((part) => [part, h("wbr")]),
    ),
  );
  const body = rows.map(({ principal, principal_type, cells }) => {
    const name =
      principal_type === "group" ? principal : h("a.name", { href: links.principal(principal) }, principal);
    return h(
      "tr",
      h("th", { scope: "row" }, name, h("span.type", ` ${principal_type}`)),
      cells.map((cell) => h("td", cellButton(cell))),
    );
  });
  return h(
    "div.table.matrix",
    h("table", h("thead", h("tr", h("th", { scope: "col" }, "Who"), heads)), h("tbody", body)),
  );
}

/** @param {AccessCell} cell */
function cellButton(cell) {
  const { tone, symbol, label } = LOOKS[cell.access];
  const attributes = {
    type: "button",
    title: label,
    "aria-label": `${cell.principal}, ${cell.tool}: ${label}`,
    onclick: () => openCell(cell),
  };
  return h(`button.cell.${tone}`, attributes, icon(symbol));
}

/** @param {AccessCell} cell */
function openCell({ principal, principal_type, tool, access, condition, reason, policies, grants }) {
  const { tone, label } = LOOKS[access];
  const held = grants.map(({ kind, name, via }) => `${kind} ${name}${via ? `, through ${via}` : ""}`);
  const details = facts([
    ["Who", `${principal} (${principal_type})`],
    ["Policies", policies.length > 0 && policies.map((policy) => h("div.rule", h("header", cited(policy))))],
    ["Grants", held.length > 0 && chips(held)],
  ]);
  const whatIf =
    principal_type !== "group" &&
    h("div.actions", h("a.button", { href: links.whatIf({ principal, tool }) }, "Try a call in What if"));
  const head = verdict(tone === "neutral" ? "bad" : tone, label, reason && words(reason));
  dialog(tool, () => h("div.stack", head, condition && cedarBlock(condition), details, whatIf), "drawer");
}
