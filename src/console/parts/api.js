// Requests to the gateway. The browser adds the cookie.

import { parse } from "./json.js";

/** @typedef {Record<string, string | number | null | undefined>} Query */

export class Fault extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * A tag for a path, which escapes what is put in it.
 * @param {TemplateStringsArray} texts
 * @param {(string | number)[]} values
 */
export const path = (texts, ...values) => String.raw(texts, ...values.map(encodeURIComponent));

/**
 * @param {string} base
 * @param {Query} query What is empty is left out.
 */
export function withQuery(base, query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length
    ? `${base}?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}`
    : base;
}

/**
 * @param {string} route
 * @param {Query} [query]
 */
export const get = (route, query = {}) => send("GET", withQuery(route, query));

/**
 * @param {string} method
 * @param {string} route Under `/v1/admin/`.
 * @param {unknown} [body]
 */
export async function send(method, route, body) {
  try {
    return await request(method, `/v1/admin/${route}`, body);
  } catch (error) {
    if (error instanceof Fault && error.status === 401) dispatchEvent(new Event("signed-out"));
    throw error;
  }
}

/**
 * @param {string} method
 * @param {string} url
 * @param {unknown} [body]
 * @returns {Promise<any>}
 */
export async function request(method, url, body) {
  const headers = { "Content-Type": "application/json" };
  const response = await reach(url, { method, headers, body: JSON.stringify(body) });
  const text = await response.text();
  const reply = response.headers.get("Content-Type")?.includes("json") && text ? parse(text) : null;
  if (!response.ok)
    throw new Fault(response.status, reply?.detail ?? `The gateway answered ${response.status}`);
  return reply;
}

/**
 * @param {string} url
 * @param {RequestInit} options
 */
export function reach(url, options) {
  return fetch(url, options).catch(() => {
    throw new Fault(0, "The gateway cannot be reached");
  });
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
