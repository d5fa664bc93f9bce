// Starts the console: the sign-in page, or the frame with the page that the address names.

import { signInPage } from "./pages/sign-in.js";
import { messageOf } from "./parts/api.js";
import { fill } from "./parts/dom.js";
import { load, noteActivity, session, signIn } from "./parts/session.js";
import { notice } from "./parts/widgets.js";
import { startRouter, stopRouter } from "./router.js";
import { applyTheme, shell } from "./shell.js";

const FAILURES = new Map([
  ["unavailable", "The identity provider cannot be reached. The gateway's log says why."],
  ["unfinished", "The sign-in was cancelled, or took too long. Try again."],
  ["refused", "The gateway has not accepted that sign-in. Its audit says why."],
]);

async function start() {
  // A link's secret is in the fragment, which no server or preview sees. It must not stay in the history either.
  const fragment = new URLSearchParams(location.hash.slice(1));
  history.replaceState(null, "", location.pathname + location.search);
  const link = fragment.get("link");
  let problem = FAILURES.get(fragment.get("failed") ?? "");
  try {
    await load();
    if (link) await signIn({ link });
  } catch (error) {
    problem = messageOf(error);
  }
  show(problem);
}

/** @param {string} [problem] */
function show(problem) {
  stopRouter();
  if (!session.user)
    return void fill(
      document.body,
      signInPage(() => show(), problem),
    );
  const frame = shell(session.user);
  fill(document.body, frame.element);
  startRouter(frame);
}

addEventListener("signed-out", () => {
  if (!session.user) return;
  session.user = null;
  show("Your session has ended. Sign in to go on.");
});
addEventListener("hashchange", () => location.hash.startsWith("#link=") && start());
for (const type of ["pointerdown", "keydown", "wheel"])
  addEventListener(type, noteActivity, { passive: true });

applyTheme();
if ("rawJSON" in JSON) start();
else
  fill(
    document.body,
    notice("bad", "This browser is too old for the console: it would round large numbers."),
  );
