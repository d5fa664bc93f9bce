// Who is signed in. Their rights choose what the pages offer; the gateway decides each request all the same.

import { Fault, request, withQuery, path } from "./api.js";

const URL = "/v1/auth/console";

/** @type {{user: User | null, issuers: {name: string, label: string}[]}} */
export const session = { user: null, issuers: [] };

let renewedAt = 0;

export async function load() {
  Object.assign(session, await request("GET", URL));
}

/** @param {{key: string} | {link: string}} credential */
export async function signIn(credential) {
  Object.assign(session, await request("POST", URL, credential));
  renewedAt = Date.now();
}

export const signOut = () => request("DELETE", URL);

/** @param {string} issuer */
export function signInUrl(issuer) {
  return withQuery(URL + path`/oidc/${issuer}`, { page: location.pathname + location.search });
}

/** For what the person does. What a page fetches by itself does not keep them signed in. */
export async function noteActivity() {
  if (!session.user || Date.now() - renewedAt < Math.min(60_000, session.user.idle_timeout_ms / 10)) return;
  renewedAt = Date.now();
  try {
    Object.assign(session, await request("POST", `${URL}/renewal`));
  } catch (error) {
    if (error instanceof Fault && error.status === 401) dispatchEvent(new Event("signed-out"));
  }
}

/** @param {string} area */
export const mayRead = (area) => Boolean(session.user?.rights.inspect.includes(area));

/** @param {string} area */
export const mayChange = (area) => Boolean(session.user?.rights.administer.includes(area));

export const mayApprove = () => Boolean(session.user?.rights.approve);
