// Colours Cedar's text.

import { h } from "./dom.js";

const TOKEN = new RegExp(
  [
    /(?<comment>\/\/.*)/,
    /(?<string>"[^"\\]*(?:\\[^][^"\\]*)*")/,
    /(?<annotation>@\w+)/,
    /\b(?<keyword>permit|forbid|when|unless|if|then|else|in|is|has|like)\b/,
    /\b(?<name>principal|action|resource|context)\b/,
    /\b(?<literal>true|false|\d+)\b/,
    /\w+|[^\w"@/]+|[^]/,
  ]
    .map((part) => part.source)
    .join("|"),
  "g",
);

/** @param {string} text */
export function cedarBlock(text) {
  const tokens = Array.from(text.matchAll(TOKEN), (token) => {
    const kind = Object.entries(token.groups ?? {}).find(([, matched]) => matched)?.[0];
    return kind ? h(`span.${kind}`, token[0]) : token[0];
  });
  return h("pre.code", tokens);
}
