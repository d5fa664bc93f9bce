import { get, send } from "../parts/api.js";
import { h } from "../parts/dom.js";
import { ask, dialog, field, input, select } from "../parts/forms.js";
import { go, links } from "../parts/navigation.js";
import { inMemory, paged } from "../parts/paged.js";
import { mayChange, mayRead } from "../parts/session.js";
import { health, toolCount } from "../parts/upstreams.js";
import { button, chips, empty, notice, pageHeader, sourceBadge, table, toast } from "../parts/widgets.js";

const ALLOWANCE = `[admin]
allowed_upstreams = ["https://kyc.internal"]

# Only for a server that needs a credential:
[admin.allowed_secrets]
"env://KYC_TOKEN" = ["https://kyc.internal"]`;

export async function serversPage() {
  const actions =
    mayChange("mcp-resources") && button("Add MCP server", add, { kind: "primary", symbol: "plus" });
  const list = await paged({
    noun: "servers",
    load: inMemory(await loadServers(), ({ name, description }) => `${name} ${description ?? ""}`),
    show: (shown) =>
      table(shown, [
        [
          "Server",
          (one) => [
            h("a.row-link", { href: links.server(one.name) }, one.name),
            h("small.clamp", one.description || one.endpoint_url),
          ],
        ],
        ["Health", ({ upstream }) => health(upstream)],
        ["Tools", ({ upstream }) => upstream && toolCount(upstream)],
        ["Capability", ({ required_capability: needed }) => chips(needed ? [needed] : [])],
        ["Source", ({ source }) => sourceBadge(source)],
      ]),
    none: empty("server", "No MCP servers yet", [
      "Servers are added here, or listed in ",
      h("code", "mcps/servers.json"),
      ".",
    ]),
  });
  const about = "The upstream MCP servers, or resources. A caller needs a binding to use one.";
  return [pageHeader({ title: "Servers", about, actions }), h("div.card", list)];
}

export async function loadServers() {
  /** @type {[Resource[], Upstream[]]} */
  const [resources, upstreams] = await Promise.all([
    get("mcp-resources"),
    mayRead("upstreams") ? get("upstreams") : [],
  ]);
  const byName = new Map(upstreams.map((upstream) => [upstream.name, upstream]));
  return resources.map((resource) => ({ ...resource, upstream: byName.get(resource.name) }));
}

async function add() {
  /** @type {{origin: string}[]} */
  const allowed = await get("mcp-resources/allowed");
  const howTo = [
    h(
      "p",
      "List the server's origin in ",
      h("code", "gatewright.toml"),
      ", then run ",
      h("code", "gatewright reload"),
      ":",
    ),
    h("pre.code", ALLOWANCE),
    h(
      "p.muted",
      "The list keeps anyone at the console from pointing the gateway, or one of its secrets, at any other address. A server that is a program goes in ",
      h("code", "mcps/servers.json"),
      ".",
    ),
  ];
  if (!allowed.length) {
    return void dialog("Add MCP server", () =>
      h("div.form", notice("accent", "No address is allowed yet."), howTo),
    );
  }
  const name = input({
    required: true,
    maxlength: 64,
    pattern: "[A-Za-z0-9_.\\-]+",
    title: "Letters, digits, - _ and .",
  });
  const url = input({ type: "url", required: true });
  const [description, capability, secret] = [
    input(),
    input(),
    input({ required: true, placeholder: "env://KYC_TOKEN" }),
  ];
  const kind = select([
    ["none", "None"],
    ["bearer", "Authorization: Bearer"],
    ["api_key", "X-API-Key"],
  ]);
  const secretField = field("Secret reference", secret, [
    "Where the secret is, and never the secret itself. It must be in ",
    h("code", "allowed_secrets"),
    ".",
  ]);
  const follow = () => (secret.disabled = secretField.hidden = kind.value === "none");
  kind.addEventListener("change", follow);
  follow();
  const submit = async () => {
    await send("POST", "mcp-resources", {
      name: name.value,
      endpoint_url: url.value,
      description: description.value || undefined,
      required_capability: capability.value || undefined,
      auth_type: kind.value,
      auth_secret_ref: secret.disabled ? undefined : secret.value,
    });
    toast(`Added ${name.value}`);
    go(links.server(name.value));
  };
  ask(
    { title: "Add MCP server", label: "Add server", submit },
    field("Name", name, "Its tools are shown as name.tool."),
    field("URL", url, ["Allowed origins: ", chips(allowed.map(({ origin }) => origin))]),
    field("Description", description),
    h("div.grid", field("Credential", kind), field("Required capability", capability)),
    secretField,
    h("details", h("summary", "To allow another origin"), h("div.form", howTo)),
  );
}
