// The servers' health, and the tools that are held back.

import { get } from "./api.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import { paged } from "./paged.js";
import { badge, card, status } from "./widgets.js";

/** @type {Record<Upstream["status"], [string, import("./widgets.js").Tone]>} */
const HEALTH = {
  up: ["Up", "good"],
  down: ["Down", "bad"],
  untried: ["Not tried yet", "warn"],
  disabled: ["Disabled", "neutral"],
};

/** @param {Upstream | undefined} upstream */
export const health = (upstream) => upstream && status(...HEALTH[upstream.status]);

/** @param {Upstream} upstream */
export const toolCount = ({ tools, held_tools }) => [
  number(tools),
  " ",
  held_tools.length > 0 && badge(`${held_tools.length} held`, "warn"),
];

/** @param {string} [server] */
export async function heldTools(server) {
  const list = await paged({
    noun: "held tools",
    name: "held-",
    limit: 10,
    load: (query) => get("upstreams/held", { ...query, server }),
    show: (/** @type {HeldTool[]} */ all) => all.map((tool) => heldTool(tool, all.length <= 3)),
    none: null,
  });
  const about = [
    "Calls to these are refused. Read what has changed, then accept it with ",
    h("code", "gatewright pin"),
    ".",
  ];
  return card({ title: "Tools held back", about }, list);
}

/**
 * @param {HeldTool} held
 * @param {boolean} open
 */
function heldTool({ tool, is_new, difference }, open) {
  const lines = difference
    .trimEnd()
    .split("\n")
    .map((line) => {
      const kind = { "+": "added", "-": "removed", "@": "comment" }[line.charAt(0)] ?? "";
      return h(`span.row.${kind}`, line);
    });
  const summary = h("summary", h("code", tool), " ", badge(is_new ? "New" : "Changed", "warn"));
  return h("details.held", { open }, summary, h("pre.code.difference", { tabindex: 0 }, lines));
}
