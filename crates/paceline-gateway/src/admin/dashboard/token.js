// Asks for the admin token. It is kept for this tab alone, and no cookie carries it to another port.

import { byId } from "./dom.js";

const STORED_AS = "paceline-admin-token";

/** @returns {Record<string, string>} */
export function tokenHeaders() {
  const token = sessionStorage.getItem(STORED_AS);
  return token ? { "paceline-token": token } : {};
}

/** @param {() => void} then */
export function onToken(then) {
  byId("sign-in").addEventListener("submit", (event) => {
    event.preventDefault();
    const field = /** @type {HTMLInputElement} */ (byId("token"));
    sessionStorage.setItem(STORED_AS, field.value.trim());
    field.value = "";
    then();
  });
}

/** @param {boolean} isNeeded */
export function askForToken(isNeeded) {
  const hasToken = sessionStorage.getItem(STORED_AS) !== null;
  byId("sign-in").hidden = !isNeeded;
  byId("wrong-token").hidden = !(isNeeded && hasToken);
  // A link cannot carry the token.
  byId("more").hidden = isNeeded || hasToken;
  if (isNeeded) byId("token").focus();
}
