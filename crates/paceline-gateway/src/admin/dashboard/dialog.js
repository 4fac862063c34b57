// Asking before an action, and saying what came of it.

import { Refused, describe } from "./api.js";
import { button, byId, el, show } from "./dom.js";
import { sentence } from "./format.js";

/** Longer than a double click, or a double tap. */
const SETTLE_MS = 600;
const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));
let movedAt = -Infinity;

// A dialog opens or closes under the pointer, so a second click would land on a button that nobody has read.
document.addEventListener(
  "click",
  (event) => {
    const isByPointer = event.detail > 0;
    if (isByPointer && performance.now() - movedAt < SETTLE_MS) {
      event.preventDefault();
      event.stopPropagation();
    }
  },
  { capture: true },
);

addEventListener("hashchange", () => dialog.close(""));

/**
 * Gives the chosen label, or "" if the dialog was dismissed. The harmless choice has the focus.
 * @param {string} title
 * @param {{warnings?: (string | false)[], text: string}} words What cannot be undone comes first.
 * @param {string[]} choices
 * @returns {Promise<string>}
 */
export function ask(title, { warnings = [], text }, choices) {
  /** @param {string} choice */
  const close = (choice) => () => {
    movedAt = performance.now();
    dialog.close(choice);
  };
  byId("dialog-title").textContent = title;
  show(byId("dialog-text"), [...warnings.map((it) => it && el("p.notice.warn", {}, it)), el("p", {}, text)]);
  byId("dialog-choices").replaceChildren(
    button("Go back", close("")),
    ...choices.map((choice) => button(choice, close(choice), { class: "primary" })),
  );
  dialog.returnValue = "";
  dialog.showModal();
  movedAt = performance.now();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true }));
}

/**
 * It stays until the next action, or until it is dismissed.
 * @param {"good" | "warn" | "plain"} tone
 * @param {string} text
 */
export function tell(tone, text) {
  const dismiss = () => {
    show(byId("result"), []);
    byId("page").focus({ preventScroll: true });
  };
  show(byId("result"), [el(`p.notice.${tone}`, {}, el("span", {}, text), button("Dismiss", dismiss))]);
}

/**
 * Only a refusal proves that nothing was done. After any other error, the action may well have taken effect.
 * @param {unknown} error
 */
export function isRefusal(error) {
  return error instanceof Refused && error.status < 500;
}

/** @param {unknown} error */
export function whatFailed(error) {
  if (isRefusal(error)) return sentence(describe(error));
  return `The result is unknown: ${describe(error)}. It may have taken effect, so look before you try again.`;
}

let isBusy = false;

/**
 * Carries out one action at a time, and then has the page fetch everything again.
 * @param {() => Promise<unknown>} action
 */
export async function act(action) {
  if (isBusy) return;
  isBusy = true;
  await action().catch((error) => tell("warn", whatFailed(error)));
  isBusy = false;
  dispatchEvent(new Event("changed"));
}
