import { get } from "../parts/api.js";
import { h } from "../parts/dom.js";
import { number } from "../parts/format.js";
import { icon } from "../parts/icons.js";
import { links } from "../parts/navigation.js";
import { inMemory, paged } from "../parts/paged.js";
import { mayChange } from "../parts/session.js";
import { badge, pageHeader, sourceBadge, table } from "../parts/widgets.js";

export async function endpointsPage() {
  /** @type {Catalog} */
  const { endpoints } = await get("catalog");
  const list = await paged({
    noun: "endpoints",
    load: inMemory(endpoints, (endpoint) => `${endpoint.key} ${titleOf(endpoint)}`),
    show: (shown) =>
      table(shown, [
        [
          "Endpoint",
          (one) => [
            h("a.row-link", { href: links.endpoint(one.key) }, titleOf(one)),
            h("small.clamp", aboutOf(one)),
          ],
        ],
        ["Path", ({ path }) => h("code", path)],
        ["Tools", ({ tools, is_served }) => (is_served ? number(tools) : badge("Not served", "bad"))],
        ["Source", ({ source }) => sourceBadge(source)],
      ]),
    none: null,
  });
  const actions =
    mayChange("endpoints") &&
    h("a.button.primary", { href: "/console/endpoint-editor" }, icon("plus"), "New endpoint");
  const about = "Each is an MCP server of its own, with the tools for one job.";
  return [pageHeader({ title: "Endpoints", about, actions }), h("div.card", list)];
}

/** @param {Endpoint} endpoint */
export const titleOf = ({ source, name, key }) => (source === "gateway" ? "All servers" : name || key);

/** @param {Endpoint} endpoint */
export function aboutOf({ source, description }) {
  return source === "gateway" ? "Every upstream and built-in tool that the caller may use." : description;
}
