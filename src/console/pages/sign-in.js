import { h } from "../parts/dom.js";
import { field, form, input } from "../parts/forms.js";
import { session, signIn, signInUrl } from "../parts/session.js";
import { notice } from "../parts/widgets.js";
import { brand } from "../shell.js";

/**
 * @param {() => void} then
 * @param {string} [problem]
 */
export function signInPage(then, problem) {
  document.title = "Sign in · Gatewright";
  const key = input({
    type: "password",
    required: true,
    autocomplete: "current-password",
    placeholder: "gw_…",
  });
  const issuers = session.issuers.map(({ name, label }) =>
    h("a.button.primary", { href: signInUrl(name) }, `Continue with ${label}`),
  );
  if (!issuers.length) queueMicrotask(() => key.focus());
  const submit = () => signIn({ key: key.value }).then(then);
  return h(
    "main.sign-in",
    brand(),
    h(
      "div.card",
      h("h1", "Sign in to the console"),
      problem && notice("warn", problem),
      issuers,
      issuers.length > 0 && h("div.or", "or"),
      form({ label: "Sign in", submit, kind: issuers.length ? "" : "primary" }, field("API key", key)),
    ),
    h("p.muted", "To make the first key, run this in the gateway's directory:"),
    h("code", "gatewright key new NAME --user --group admins"),
  );
}
