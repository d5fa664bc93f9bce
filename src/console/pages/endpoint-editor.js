import { Fault, get, path, send } from "../parts/api.js";
import { fill, h } from "../parts/dom.js";
import { field, form, input, paragraph, select } from "../parts/forms.js";
import { go, links } from "../parts/navigation.js";
import { mayChange } from "../parts/session.js";
import { button, card, empty, pageHeader, toast } from "../parts/widgets.js";
import { KINDS, entryEditor } from "./endpoint-entry.js";

export const KEY_INPUT = {
  required: true,
  maxlength: 100,
  pattern: "[A-Za-z0-9_.\\-]+",
  title: "Letters, digits, - _ and .",
};

/** @param {View} view */
export async function editorPage({ id }) {
  if (!mayChange("endpoints")) throw new Fault(403, "The policies do not let you change endpoints");
  /** @type {[Catalog, StoredEndpoint[]]} */
  const [{ sources }, all] = await Promise.all([get("catalog"), get("endpoints")]);
  const stored = id ? all.find((one) => one.id === id) : { id, source: "api", key: "", tools: [] };
  if (stored?.source !== "api") throw new Fault(404, `There is no endpoint ${id} that can be changed here`);
  const { id: _, source: __, ...written } = stored;

  const key = input({ ...KEY_INPUT, value: id, readonly: Boolean(id), placeholder: "account_health" });
  const [name, description] = [input({ value: written.name }), paragraph(written.description)];
  const listing = select(
    [
      ["all", "All of them"],
      ["callable", "Only those that the caller may use"],
    ],
    written.listing,
  );
  const list = h("div.entries");
  /** @type {Set<ReturnType<typeof entryEditor>>} */
  const entries = new Set();
  const none = empty("endpoint", "No tools yet", "Choose a query, an automation or a whole server below.");

  /** @param {ToolEntry} entry */
  function add(entry) {
    const model = sources.query.find(
      (query) => entry.sourceType === "query" && query.key === entry.key,
    )?.model;
    const editor = entryEditor(entry, model, () => {
      entries.delete(editor);
      editor.element.remove();
      if (!entries.size) fill(list, none);
      choice.focus();
    });
    none.remove();
    entries.add(editor);
    list.append(editor.element);
  }

  const choice = select([["", "Choose a source"]], "", { "aria-label": "Source of the tool" });
  for (const [kind, label] of Object.entries(KINDS)) {
    const options = sources[/** @type {SourceType} */ (kind)].map(({ key }) =>
      h("option", { value: `${kind}:${key}` }, key),
    );
    if (options.length) choice.append(h("optgroup", { label }, options));
  }
  const addChosen = () => {
    const [kind, ...key] = choice.value.split(":");
    if (!kind) throw new Error("Choose a source first");
    add({ key: key.join(":"), sourceType: /** @type {SourceType} */ (kind) });
    choice.value = "";
  };
  fill(list, none);
  written.tools.forEach(add);

  const submit = async () => {
    const tools = Array.from(entries, (entry) => entry.read());
    const texts = { name: name.value || undefined, description: description.value || undefined };
    const body = { ...written, key: key.value, ...texts, listing: listing.value, tools };
    await (id ? send("PUT", path`endpoints/${id}`, body) : send("POST", "endpoints", body));
    toast(`Saved ${key.value}`);
    go(links.endpoint(key.value));
  };
  const back = id ? links.endpoint(id) : "/console/endpoints";
  const basics = h(
    "div.card-body.grid",
    field("Key", key, id ? "Rename changes it." : "It is served at /api/mcp/<key>."),
    field("Name", name),
    field("Description", description),
    field("Queries and automations to list", listing),
  );
  return [
    pageHeader({ title: id ? `Edit ${id}` : "New endpoint", parent: [id || "Endpoints", back] }),
    form(
      {
        label: id ? "Save changes" : "Create endpoint",
        submit,
        beside: h("a.button", { href: back }, "Cancel"),
      },
      card({ title: "Endpoint" }, basics),
      card(
        { title: "Tools" },
        list,
        h("div.toolbar.below", choice, button("Add tool", addChosen, { symbol: "plus" })),
      ),
    ),
  ];
}
