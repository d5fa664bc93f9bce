import { Fault, get, path, send } from "../parts/api.js";
import { h } from "../parts/dom.js";
import { words } from "../parts/format.js";
import { ask, field, input, suggestions } from "../parts/forms.js";
import { go, links, parameter, refresh } from "../parts/navigation.js";
import { paged } from "../parts/paged.js";
import { mayChange, mayRead } from "../parts/session.js";
import { toolCards } from "../parts/tool-cards.js";
import { health, heldTools } from "../parts/upstreams.js";
import {
  button,
  card,
  chips,
  empty,
  facts,
  notice,
  pageHeader,
  sourceBadge,
  table,
  tabs,
  toast,
} from "../parts/widgets.js";
import { bind } from "./agent-grants.js";
import { findPrincipals } from "./agents.js";
import { loadServers } from "./servers.js";

/** @param {View} view */
export async function serverPage({ id }) {
  const server = (await loadServers()).find(({ name }) => name === id);
  if (!server) throw new Fault(404, `There is no server ${id}`);
  const { upstream, source } = server;
  const tab = parameter("tab") === "bindings" ? "bindings" : "tools";
  const none = h(
    "div.card",
    empty("endpoint", "No tools are known", "They appear once the server has answered."),
  );
  const [content, held] = await Promise.all([
    tab === "bindings"
      ? bindings(id)
      : mayRead("catalog") && toolCards({ endpoint: "/v1/mcp", server: id }, none),
    Boolean(upstream?.held_tools.length) && heldTools(id),
  ]);
  const actions = [
    mayChange("bindings") &&
      button("Grant binding", () => grant(server), { kind: "primary", symbol: "plus" }),
    source === "api" &&
      mayChange("mcp-resources") &&
      button("Remove", () => remove(server), { kind: "danger" }),
  ];
  const details = facts([
    ["Health", health(upstream)],
    [
      "Address",
      server.endpoint_url ? h("code", server.endpoint_url) : ["In ", h("code", "mcps/servers.json")],
    ],
    [
      "Credential",
      server.auth_type && { none: "None", bearer: "Bearer token", api_key: "API key" }[server.auth_type],
    ],
    ["Capability", chips(server.required_capability ? [server.required_capability] : [])],
  ]);
  return [
    pageHeader({
      title: id,
      about: server.description,
      parent: ["Servers", "/console/servers"],
      badges: sourceBadge(source),
      actions,
    }),
    upstream?.error && notice("bad", upstream.error),
    h("div.card.summary", details),
    held,
    tabs(tab, [
      ["tools", "Tools", links.server(id)],
      ["bindings", "Bindings", `${links.server(id)}?tab=bindings`],
    ]),
    content,
  ];
}

/** @param {string} server */
async function bindings(server) {
  const list = await paged({
    noun: "agents and users",
    load: (query) => get("principals", { ...query, server }),
    show: (/** @type {Principal[]} */ all) =>
      table(all, [
        ["Name", ({ id }) => h("a.row-link", { href: links.principal(id) }, id)],
        ["Type", ({ principal_type }) => words(principal_type)],
        ["Capabilities", ({ effective }) => chips(effective.capabilities, 4)],
      ]),
    none: empty(
      "agent",
      "Nobody is bound to it",
      "Under the standard policies, every call to it is refused until someone is.",
    ),
  });
  return card({ title: "Bound to this server", about: "A binding is revoked on its holder's page." }, list);
}

/** @param {Resource} server */
function grant(server) {
  const who = input({ required: true });
  const submit = async () => {
    await bind(await get(path`principals/${who.value.trim()}`), server);
    refresh();
  };
  ask(
    { title: `Grant a binding to ${server.name}`, label: "Grant", submit },
    field("Agent or user", who),
    suggestions(who, findPrincipals),
  );
}

/** @param {Resource} server */
function remove({ name, resource_id }) {
  const submit = async () => {
    await send("DELETE", path`mcp-resources/${resource_id}`);
    toast(`Removed ${name}`);
    go("/console/servers");
  };
  ask(
    { title: `Remove ${name}?`, label: "Remove server", kind: "danger.solid", submit },
    h("p", "Its tools and its bindings go with it, at once."),
  );
}
