// A form made from a tool's schema, with JSON as the way to say anything else.

import { messageOf } from "./api.js";
import { fill, h } from "./dom.js";
import { field, input, select, textArea } from "./forms.js";
import { isObject, parse, pretty } from "./json.js";
import { argumentsOf } from "./schema.js";
import { button } from "./widgets.js";

/** @import { Argument } from "./schema.js" */

/**
 * It checks only what it needs to write JSON, so that the gateway's own refusals can be tried too.
 * @param {unknown} schema
 */
export function argumentsForm(schema) {
  const [all, body] = [argumentsOf(schema), h("div.fields")];
  /** @type {() => Record<string, unknown>} */
  let read;
  let isJson = false;
  const toggle = button("Edit as JSON", () => (isJson ? showFields : showJson)(read()), { kind: "quiet" });

  /** @param {Record<string, unknown>} values */
  function showFields(values) {
    const controls = all.map((argument) =>
      controlFor(argument, Object.hasOwn(values, argument.name) ? values[argument.name] : undefined),
    );
    const stray = Object.keys(values).find(
      (name) => !controls.some((one) => one.name === name && one.holds(values[name])),
    );
    if (stray !== undefined) throw new Error(`The form cannot show this value of ${stray}`);
    read = () =>
      Object.fromEntries(
        controls.map((one) => [one.name, one.read()]).filter(([, value]) => value !== undefined),
      );
    fill(
      body,
      controls.length ? controls.map((one) => one.element) : h("p.muted", "This tool declares no arguments."),
    );
    fill(toggle, "Edit as JSON");
    isJson = false;
  }

  /** @param {Record<string, unknown>} values */
  function showJson(values) {
    const control = textArea(pretty(values), { rows: 10, class: "mono" });
    read = () => readObject(control.value, "The arguments");
    fill(body, field("Arguments as JSON", control));
    fill(toggle, "Edit as a form");
    isJson = true;
  }

  showFields({});
  return { element: h("div.arguments", h("header", h("h3", "Arguments"), toggle), body), read: () => read() };
}

/**
 * @param {string} text
 * @param {string} what
 */
export function readObject(text, what) {
  const value = readJson(text.trim() || "{}", what);
  if (!isObject(value)) throw new Error(`${what} must be a JSON object`);
  return value;
}

/**
 * @param {string} text
 * @param {string} what
 */
function readJson(text, what) {
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`${what} cannot be read as JSON: ${messageOf(error)}`);
  }
}

/**
 * An empty control leaves its argument out.
 * @param {Argument} argument
 * @param {unknown} value
 */
function controlFor({ name, type, isRequired, description, choices, initial }, value) {
  const options = choices ?? (type === "boolean" ? [true, false] : null);
  const isText = type === "string" && !options;
  const text = isText && typeof value === "string" ? value : (JSON.stringify(value) ?? "");
  const placeholder = JSON.stringify(initial) ?? { array: "[ ]", object: "{ }" }[type];
  /** @type {(option: unknown) => [string, string]} */
  const choice = (option) => [
    JSON.stringify(option),
    typeof option === "string" ? option : JSON.stringify(option),
  ];
  const control = options
    ? select([["", "Not given"], ...options.map(choice)], text)
    : ["string", "number", "integer"].includes(type)
      ? input({ value: text, placeholder })
      : textArea(text, { rows: 3, class: "mono", placeholder });
  const readValue = () => {
    if (isText) return control.value || undefined;
    return control.value.trim() ? readJson(control.value, name) : undefined;
  };
  const label = [h("code", name), h("span.type", ` ${type}${isRequired ? ", required" : ""}`)];
  return {
    name,
    element: field(label, control, description),
    read: readValue,
    /** @param {unknown} wanted */
    holds: (wanted) => JSON.stringify(readValue()) === JSON.stringify(wanted),
  };
}
