import { Fault, get, path, send } from "../parts/api.js";
import { h } from "../parts/dom.js";
import { number } from "../parts/format.js";
import { ask, field, input } from "../parts/forms.js";
import { pretty } from "../parts/json.js";
import { go, links, parameter } from "../parts/navigation.js";
import { mayChange } from "../parts/session.js";
import { toolCards } from "../parts/tool-cards.js";
import { button, copyable, empty, notice, pageHeader, sourceBadge, tabs, toast } from "../parts/widgets.js";
import { KEY_INPUT } from "./endpoint-editor.js";
import { testTab } from "./endpoint-test.js";
import { aboutOf, titleOf } from "./endpoints.js";

/** @param {View} view */
export async function endpointPage({ id, signal }) {
  /** @type {Catalog} */
  const { endpoints } = await get("catalog");
  const endpoint = endpoints.find(({ key }) => key === id);
  if (!endpoint) throw new Fault(404, `There is no endpoint ${id}`);
  const isEditable = endpoint.source === "api" && mayChange("endpoints");
  const header = pageHeader({
    title: titleOf(endpoint),
    about: aboutOf(endpoint),
    parent: ["Endpoints", "/console/endpoints"],
    badges: sourceBadge(endpoint.source),
    actions: isEditable && [
      h("a.button", { href: path`/console/endpoint-editor/${id}` }, "Edit"),
      button("Rename", () => rename(id)),
      button("Delete", () => remove(id), { kind: "danger" }),
    ],
  });
  if (!endpoint.is_served) {
    return [
      header,
      notice(
        "bad",
        "It is not served, since it no longer fits the files. ",
        h("code", "gatewright check"),
        " says why.",
      ),
    ];
  }
  const url = location.origin + endpoint.path;
  const client = pretty({
    mcpServers: {
      [endpoint.source === "gateway" ? "gatewright" : id]: {
        type: "http",
        url,
        headers: { "Api-Key": "gw_…" },
      },
    },
  });
  const copyClient = () =>
    navigator.clipboard.writeText(client).then(() => toast("Copied. Put in the agent's own key."));
  const origin =
    endpoint.file &&
    h("span.muted", endpoint.module && `From the module ${endpoint.module}: `, h("code", endpoint.file));
  const tab = parameter("tab") === "test" ? "test" : "tools";
  const none = h(
    "div.card",
    empty(
      "endpoint",
      "It has no tools yet",
      isEditable && "Edit it to add a query, an automation or a server.",
    ),
  );
  return [
    header,
    h(
      "div.address",
      copyable(url, "address"),
      button("Copy client settings", copyClient, { kind: "quiet" }),
      origin,
    ),
    tabs(tab, [
      ["tools", `Tools (${number(endpoint.tools)})`, links.endpoint(id)],
      ["test", "Test", links.endpoint(id, { tab: "test" })],
    ]),
    await (tab === "test" ? testTab(endpoint, signal) : toolCards({ endpoint: id }, none)),
  ];
}

/** @param {string} id */
function rename(id) {
  const key = input({ ...KEY_INPUT, value: id });
  const submit = async () => {
    await send("POST", path`endpoints/${id}/rename`, { key: key.value });
    toast(`Renamed it to ${key.value}`);
    go(links.endpoint(key.value));
  };
  const warning = [
    "Its address changes at once. A policy that names it in ",
    h("code", "context.endpoint"),
    " needs the new key too.",
  ];
  ask({ title: `Rename ${id}`, label: "Rename", submit }, field("New key", key), notice("warn", warning));
}

/** @param {string} id */
function remove(id) {
  const submit = async () => {
    await send("DELETE", path`endpoints/${id}`);
    toast(`Deleted ${id}`);
    go("/console/endpoints");
  };
  const warning = h(
    "p",
    "Its clients are cut off at once. The queries, automations and servers that it offers stay.",
  );
  ask({ title: `Delete ${id}?`, label: "Delete endpoint", kind: "danger.solid", submit }, warning);
}
