// Shows a credential that the gateway has just made, and will never show again.

import { h } from "./dom.js";
import { dialog } from "./forms.js";
import { button, copyable, notice } from "./widgets.js";

/** @param {string} key */
export function showKey(key) {
  showOnce(
    "New API key",
    "key",
    h("div.secret", copyable(key, "key")),
    h("p.muted", "It goes in the ", h("code", "Api-Key"), " header."),
  );
}

/** @param {{agent_id: string, cert_pem: string, private_key_pem: string}} agent */
export function showIdentity(agent) {
  const files = h(
    "div.actions",
    saving("agent.crt", agent.cert_pem),
    saving("agent.key", agent.private_key_pem),
  );
  const advice =
    "These are for a client certificate, or Mastio's login. An agent that will use an API key needs neither.";
  showOnce(`Identity of ${agent.agent_id}`, "private key", h("p", advice), files);
}

/**
 * @param {string} title
 * @param {string} what
 * @param {import("./dom.js").Child[]} children
 */
function showOnce(title, what, ...children) {
  const warning = notice("warn", `This is the only time that the ${what} is shown.`);
  dialog(title, (close) =>
    h("div.form", warning, ...children, h("footer", button("Done", close, { kind: "primary" }))),
  );
}

/**
 * @param {string} name
 * @param {string} text
 */
function saving(name, text) {
  const save = () => {
    const href = URL.createObjectURL(new Blob([text], { type: "application/x-pem-file" }));
    h("a", { href, download: name }).click();
    URL.revokeObjectURL(href);
  };
  return button(name, save, { symbol: "download" });
}
