// Reads a tool's JSON Schema as a list of arguments. An upstream wrote it, so nothing in it is relied on.

import { isObject } from "./json.js";

/** @typedef {{name: string, type: string, isRequired: boolean, description: string, choices?: unknown[], initial: unknown}} Argument */

/**
 * @param {unknown} schema
 * @returns {Argument[]}
 */
export function argumentsOf(schema) {
  if (!isObject(schema) || !isObject(schema.properties)) return [];
  return Object.entries(schema.properties).map(([name, written]) => {
    const property = simplify(written, schema);
    const types = [property.type].flat().filter((type) => typeof type === "string" && type !== "null");
    return {
      name,
      type: types.join(" or ") || "any",
      isRequired: Array.isArray(schema.required) && schema.required.includes(name),
      description: typeof property.description === "string" ? property.description : "",
      choices: Array.isArray(property.enum) ? property.enum : undefined,
      initial: property.default,
    };
  });
}

/**
 * Looks through the two wrappers that generated schemas have: "this or null", and a local `$ref`.
 * @param {unknown} property
 * @param {Record<string, any>} root
 * @returns {Record<string, any>}
 */
function simplify(property, root) {
  if (!isObject(property)) return {};
  const options = Array.isArray(property.anyOf)
    ? property.anyOf.filter((option) => option?.type !== "null")
    : [];
  const inner = options.length === 1 && isObject(options[0]) ? { ...options[0], ...property } : property;
  const steps =
    typeof inner.$ref === "string" && inner.$ref.startsWith("#/") ? inner.$ref.split("/").slice(1) : [];
  const target = steps.length ? steps.reduce((value, step) => value?.[step], root) : null;
  return isObject(target) ? { ...target, ...inner } : inner;
}
