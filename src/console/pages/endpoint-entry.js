// Edits one tool of an endpoint, and its schema. What has no control here is kept as it was written.

import { h } from "../parts/dom.js";
import { checkbox, field, input, namesIn, paragraph, select } from "../parts/forms.js";
import { parse } from "../parts/json.js";
import { modelBadge } from "../parts/tool-cards.js";
import { badge, button } from "../parts/widgets.js";

/** @type {Record<SourceType, string>} */
export const KINDS = { query: "Query", automation: "Automation", server: "Server", builtin: "Built in" };

const TYPES = ["string", "number", "integer", "boolean", "array", "object"];

/**
 * @param {ToolEntry} entry
 * @param {string | null | undefined} model
 * @param {() => void} remove
 */
export function entryEditor(entry, model, remove) {
  const kind = entry.sourceType;
  const body = kind === "server" ? serverFields(entry) : kind === "builtin" ? null : ownFields(entry, model);
  const title = h(
    "div.chips",
    h("h3", h("code", entry.key)),
    badge(KINDS[kind]),
    kind === "query" && modelBadge(model, Boolean(entry.inputSchema)),
  );
  const removal = button("Remove", remove, { kind: "quiet", name: `Remove ${entry.key}` });
  return {
    element: h(
      "div.entry",
      { role: "group", "aria-label": entry.key },
      h("header", title, removal),
      body?.fields,
    ),
    read: () => ({ ...entry, ...body?.read() }),
  };
}

/** @param {ToolEntry} entry */
function serverFields(entry) {
  const only = input({ value: entry.only?.join(", "), placeholder: "All of its tools" });
  return {
    fields: [
      field(
        "Only these tools",
        only,
        "Names, with commas between. This narrows the list; access is for policies.",
      ),
    ],
    read: () => ({
      only: only.value.trim() ? namesIn(only.value) : entry.only?.length === 0 ? [] : undefined,
    }),
  };
}

/**
 * @param {ToolEntry} entry
 * @param {string | null | undefined} model
 */
function ownFields(entry, model) {
  const [name, description] = [
    input({ value: entry.name, placeholder: entry.key }),
    paragraph(entry.description),
  ];
  const schema = schemaEditor(entry.inputSchema ?? {});
  const derived = checkbox(
    "Take the arguments from the generated model",
    Boolean(model) && !entry.inputSchema,
  );
  const follow = () => (schema.element.disabled = schema.element.hidden = derived.control.checked);
  derived.control.addEventListener("change", follow);
  follow();
  const read = () => {
    const inputSchema = derived.control.checked ? undefined : schema.read();
    const stillFits = (/** @type {string} */ path) =>
      !inputSchema || /^(number|object|array)$/.test(inputSchema[path.split(".")[0] ?? ""]?.type ?? "");
    return {
      name: name.value || undefined,
      description: description.value || undefined,
      inputSchema,
      whole: entry.whole?.filter(stillFits),
    };
  };
  const texts = h("div.grid", field("Tool name", name), field("Description for the model", description));
  return { fields: [texts, model ? derived.element : null, schema.element], read };
}

/** @param {Record<string, InlineArgument>} schema */
function schemaEditor(schema) {
  const list = h("div.schema-rows");
  /** @type {Set<() => [string, InlineArgument]>} */
  const rows = new Set();

  /** @type {(name: string, argument: InlineArgument) => HTMLInputElement} */
  const add = (initial, argument) => {
    const [name, type] = [input({ value: initial, required: true }), select(TYPES, argument.type)];
    const description = paragraph(argument.description);
    const choices = input({
      value: JSON.stringify(argument.enum)?.slice(1, -1),
      placeholder: '"gold", "silver"',
    });
    const required = checkbox("Required", !argument.optional);
    /** @returns {[string, InlineArgument]} */
    const read = () => {
      const edited = {
        type: type.value,
        description: description.value || undefined,
        enum: choicesIn(choices.value, name.value),
      };
      return [name.value, { ...argument, ...edited, optional: !required.control.checked || undefined }];
    };
    const remove = () => {
      rows.delete(read);
      row.remove();
      more.focus();
    };
    const fields = [
      field("Argument", name),
      field("Type", type),
      field("Meaning", description),
      field("Allowed values", choices),
    ];
    const row = h(
      "div.schema-row",
      fields,
      required.element,
      button("", remove, { kind: "quiet", symbol: "close", name: "Remove the argument" }),
    );
    rows.add(read);
    list.append(row);
    return name;
  };
  const more = button("Add argument", () => add("", { type: "string" }).focus(), {
    kind: "quiet",
    symbol: "plus",
  });
  for (const [name, argument] of Object.entries(schema)) add(name, argument);

  function read() {
    const all = Array.from(rows, (row) => row());
    const repeated = all.find(([name], at) => all.findIndex(([other]) => other === name) < at);
    if (repeated) throw new Error(`Two arguments are named ${repeated[0]}`);
    return Object.fromEntries(all);
  }

  return { element: h("fieldset.schema", h("legend", "Input schema"), list, more), read };
}

/**
 * @param {string} text
 * @param {string} name
 * @returns {unknown[] | undefined}
 */
function choicesIn(text, name) {
  try {
    return text.trim() ? parse(`[${text}]`) : undefined;
  } catch {
    throw new Error(`Write the allowed values of ${name} as in JSON, with commas between: "gold", "silver"`);
  }
}
