// What an agent or a user holds, with the ways to grant and revoke it.

import { get, path, send } from "../parts/api.js";
import { h } from "../parts/dom.js";
import { words } from "../parts/format.js";
import { ask, field, input, namesIn, select } from "../parts/forms.js";
import { links, refresh } from "../parts/navigation.js";
import { mayChange, mayRead } from "../parts/session.js";
import { APP_ROLES } from "../parts/tool-cards.js";
import { button, card, chips, empty, facts, later, table, toast } from "../parts/widgets.js";

/** @param {Principal} principal */
export const isEditable = ({ source, principal_type }) =>
  source === "api" && mayChange(principal_type === "user" ? "users" : "agents");

/**
 * @param {Principal} principal
 * @param {Resource} server
 */
export async function bind({ id, principal_type }, { name, resource_id }) {
  await send("POST", "mcp-resources/bindings", { agent_id: id, principal_type, resource_id });
  toast(`Bound ${id} to ${name}`);
}

/** @param {Principal} principal */
export function bindingsCard(principal) {
  const actions =
    principal.source !== "issuer" &&
    mayChange("bindings") &&
    button("Grant binding", () => grantBinding(principal), { symbol: "plus" });
  return card({ title: "Bindings", actions }, later(bindings(principal)));
}

/** @param {Principal} principal */
export function capabilitiesCard(principal) {
  const { grants, effective } = principal;
  const grant = () => {
    const names = input({ required: true, placeholder: "kyc.read" });
    const submit = () =>
      change(principal, (own) => ({
        capabilities: [...new Set([...own.capabilities, ...namesIn(names.value)])],
      }));
    ask(
      { title: `Grant a capability to ${principal.id}`, label: "Grant", submit },
      field("Capability", names, "A tool's card names the one that it needs."),
    );
  };
  /** @param {string} name */
  const revoking = (name) =>
    revokeButton(principal, name, () =>
      change(principal, (own) => ({ capabilities: without(own.capabilities, name) })),
    );
  const list = table(effective.capabilities, [
    ["Capability", (name) => h("code", name)],
    ["From", (name) => origin(principal, grants.capabilities.includes(name))],
    ["", (name) => isEditable(principal) && grants.capabilities.includes(name) && revoking(name)],
  ]);
  const actions = isEditable(principal) && button("Grant capability", grant, { symbol: "plus" });
  return card(
    { title: "Capabilities", actions },
    effective.capabilities.length ? list : empty("key", "No capabilities"),
  );
}

/** @param {Principal} principal */
export function rolesCard(principal) {
  const { groups, roles, apps, privileges } = principal.effective;
  const held = Object.entries(privileges).filter(([, entities]) => entities.length);
  const list = facts([
    ["Groups", chips(groups)],
    ["Security roles", chips(roles)],
    ["App roles", chips(Object.entries(apps).map(([app, role]) => `${app}: ${APP_ROLES[role - 1]}`))],
    ...held.map(
      ([operation, entities]) => /** @type {[string, Node]} */ ([`${words(operation)} on`, chips(entities)]),
    ),
  ]);
  const actions = isEditable(principal) && button("Edit", () => editRoles(principal));
  return card({ title: "Groups and roles", actions }, h("div.card-body", list));
}

/** @param {Principal} principal */
async function bindings(principal) {
  const { id, grants, effective } = principal;
  if (!effective.bindings.length)
    return empty("server", "No bindings", "Without one, calls to an MCP server are refused.");
  /** @type {[Binding[], Resource[]]} */
  const [made, servers] = await Promise.all([
    mayRead("bindings") ? get("mcp-resources/bindings", { principal: id }) : [],
    mayRead("mcp-resources") ? get("mcp-resources") : [],
  ]);
  const names = new Map(servers.map(({ resource_id, name }) => [resource_id, name]));
  const active = new Map(
    made.filter((one) => !one.revoked_at).map((one) => [names.get(one.resource_id) ?? one.resource_id, one]),
  );
  /** @param {string} server */
  const revoking = (server) => {
    const binding = active.get(server);
    if (binding) {
      const revoke = () => send("DELETE", path`mcp-resources/bindings/${binding.binding_id}`).then(refresh);
      return mayChange("bindings") && revokeButton(principal, server, revoke);
    }
    const revoke = () => change(principal, (own) => ({ bindings: without(own.bindings, server) }));
    return (
      isEditable(principal) && grants.bindings.includes(server) && revokeButton(principal, server, revoke)
    );
  };
  return table(effective.bindings, [
    ["Server", (server) => h("a", { href: links.server(server) }, server)],
    [
      "From",
      (server) => (active.has(server) ? "Granted here" : origin(principal, grants.bindings.includes(server))),
    ],
    ["", revoking],
  ]);
}

/** @param {Principal} principal */
async function grantBinding(principal) {
  /** @type {Resource[]} */
  const all = await get("mcp-resources");
  const open = all.filter(({ name }) => !principal.effective.bindings.includes(name));
  if (!open.length)
    throw new Error(
      all.length ? "It is bound to every server already" : "There is no server yet: add one under Servers",
    );
  const choice = select(open.map(({ name }) => name));
  const submit = () => bind(principal, /** @type {Resource} */ (open[choice.selectedIndex])).then(refresh);
  ask(
    { title: `Grant a binding to ${principal.id}`, label: "Grant", submit },
    field("Server", choice, "It applies from the next call on."),
  );
}

/** @param {Principal} principal */
function editRoles(principal) {
  const { grants } = principal;
  const [groups, role] = [input({ value: grants.groups.join(", ") }), input({ value: grants.role })];
  const apps = input({
    value: Object.entries(grants.apps)
      .map((pair) => pair.join("="))
      .join(", "),
    placeholder: "crm=3",
  });
  /** @param {string} pair */
  const appRole = (pair) => {
    const [, app, level] = /^(.+)=([1-4])$/.exec(pair) ?? [];
    if (!app) throw new Error(`Write ${pair} as an app and a level from 1 to 4, such as crm=3`);
    return [app, Number(level)];
  };
  const edited = () => ({
    groups: namesIn(groups.value),
    role: role.value.trim() || null,
    apps: Object.fromEntries(namesIn(apps.value).map(appRole)),
  });
  ask(
    { title: `Groups and roles of ${principal.id}`, label: "Save", submit: () => change(principal, edited) },
    field("Groups", groups, "With commas between."),
    field("Security role", role),
    field("App roles", apps, "1 is public, 2 basic, 3 privileged and 4 admin."),
  );
}

/**
 * The route replaces all grants, so they are read again first: an old page must not undo a revocation.
 * @param {Principal} principal
 * @param {(own: Grants) => Partial<Grants>} edit
 */
async function change({ id, principal_type }, edit) {
  /** @type {Principal} */
  const { grants } = await get(path`principals/${id}`);
  await send("PUT", principal_type === "user" ? path`users/${id}` : path`agents/${id}/grants`, {
    ...grants,
    ...edit(grants),
  });
  refresh();
}

/** @type {(principal: Principal, name: string, revoke: () => Promise<unknown>) => HTMLElement} */
const revokeButton = ({ id }, name, revoke) => {
  const submit = () => revoke().then(() => toast(`Revoked ${name}`));
  const confirm = () =>
    ask(
      { title: `Revoke ${name}?`, label: "Revoke", kind: "danger.solid", submit },
      h("p", `${id} loses it from the next call on.`),
    );
  return button("Revoke", confirm, { kind: "quiet.danger", name: `Revoke ${name}` });
};

/** @type {(principal: Principal, isOwn: boolean) => string} */
const origin = ({ source }, isOwn) =>
  !isOwn ? "A group" : source === "file" ? "The roster" : "Granted here";

/** @type {(names: string[], name: string) => string[]} */
const without = (names, name) => names.filter((other) => other !== name);
