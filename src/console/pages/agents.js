import { get, send } from "../parts/api.js";
import { h } from "../parts/dom.js";
import { ask, checkbox, field, input, namesIn } from "../parts/forms.js";
import { go, links, parameter } from "../parts/navigation.js";
import { paged } from "../parts/paged.js";
import { showIdentity } from "../parts/secrets.js";
import { mayChange } from "../parts/session.js";
import {
  button,
  chips,
  empty,
  pageHeader,
  sourceBadge,
  status,
  table,
  tabs,
  toast,
} from "../parts/widgets.js";

export async function agentsPage() {
  const type = parameter("tab") === "users" ? "user" : "agent";
  const list = await paged({
    noun: `${type}s`,
    load: (query) => get("principals", { ...query, principal_type: type }),
    show: (/** @type {Principal[]} */ all) =>
      table(all, [
        [
          "Name",
          ({ id, display_name }) => [
            h("a.row-link", { href: links.principal(id) }, id),
            h("small.clamp", display_name),
          ],
        ],
        ["Status", activity],
        ["Groups", ({ effective }) => chips(effective.groups, 2)],
        ["Bindings", ({ effective }) => chips(effective.bindings, 3)],
        ["Source", ({ source }) => sourceBadge(source)],
      ]),
    none: empty(type, `No ${type}s yet`, [
      "They are created here, or listed in ",
      h("code", "policies/roster.toml"),
      ".",
    ]),
  });
  const actions =
    mayChange(`${type}s`) &&
    button(`New ${type}`, type === "user" ? addUser : addAgent, { kind: "primary", symbol: "plus" });
  return [
    pageHeader({ title: "Agents and users", about: "Who may call, and what each of them holds.", actions }),
    tabs(type, [
      ["agent", "Agents", "/console/agents"],
      ["user", "Users", "/console/agents?tab=users"],
    ]),
    h("div.card", list),
  ];
}

/** @param {Principal} principal */
export const activity = ({ is_active }) =>
  is_active ? status("Active", "good") : status("Deactivated", "neutral");

/** @param {string} search */
export async function findPrincipals(search) {
  /** @type {Page<Principal>} */
  const { items } = await get("principals", { search, limit: 20 });
  return items.map(({ id }) => id);
}

function addAgent() {
  const [name, label, capabilities] = [
    input({ required: true, placeholder: "intake-bot" }),
    input(),
    input(),
  ];
  const workload = checkbox("It is a workload: a service, and not a model", false);
  const submit = async () => {
    const agent = await send("POST", "agents", {
      agent_name: name.value,
      display_name: label.value || undefined,
      capabilities: namesIn(capabilities.value),
      workload: workload.control.checked,
    });
    go(links.principal(agent.agent_id));
    showIdentity(agent);
  };
  ask(
    { title: "New agent", label: "Create agent", submit },
    field("Name", name, "Its id starts with the organization's."),
    field("Display name", label),
    field("Capabilities", capabilities, "With commas between."),
    workload.element,
  );
}

function addUser() {
  const [id, groups] = [input({ required: true }), input({ placeholder: "auditors" })];
  const submit = async () => {
    await send("POST", "users", { id: id.value, grants: { groups: namesIn(groups.value) } });
    toast(`Created ${id.value}`);
    go(links.principal(id.value));
  };
  ask(
    { title: "New user", label: "Create user", submit },
    field("Id", id, "For someone who signs in at an issuer, the id that it gives them, such as corp/1234."),
    field(
      "Groups",
      groups,
      "With commas between. The standard policies know admins, auditors and approvers.",
    ),
  );
}
