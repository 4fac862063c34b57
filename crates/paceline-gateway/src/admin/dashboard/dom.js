// Builds and updates the page. Strings only ever become text nodes and attribute values.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number>} Attributes */

/**
 * @param {string} tag A name, and then classes after dots, as in `p.muted`.
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
export function el(tag, attributes = {}, ...children) {
  const [name = "", ...classes] = tag.split(".");
  const element = ["svg", "path"].includes(name)
    ? document.createElementNS("http://www.w3.org/2000/svg", name)
    : document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, String(value));
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Changes only what differs, so that focus, selected text and open details outlast each refresh.
 * A node with a `data-key` is never reused for another key, so a focused button keeps its meaning.
 * @param {Node} parent
 * @param {Node[]} wanted
 */
export function show(parent, wanted) {
  const spare = [...parent.childNodes];
  const nodes = wanted.map((node) => {
    const index = spare.findIndex((old) => identity(old) === identity(node));
    const [old] = index < 0 ? [] : spare.splice(index, 1);
    return old ? update(old, node) : node;
  });
  for (const old of spare) old.remove();
  nodes.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

/** @param {Node} node */
function identity(node) {
  return node instanceof Element ? `${node.nodeName} ${node.classList[0]} ${node.getAttribute("data-key")}` : "";
}

/**
 * @param {Node} old
 * @param {Node} wanted
 */
function update(old, wanted) {
  if (old instanceof Element && wanted instanceof Element) {
    for (const name of old.getAttributeNames()) {
      if (name !== "open" && !wanted.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of wanted.attributes) {
      if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    show(old, [...wanted.childNodes]);
  } else if (old.nodeValue !== wanted.nodeValue) {
    old.nodeValue = wanted.nodeValue;
  }
  return old;
}

/**
 * Asks in a modal dialog, and gives the chosen label, or "" if it was dismissed.
 * @param {string} title
 * @param {string} text
 * @param {string[]} choices
 * @returns {Promise<string>}
 */
export function ask(title, text, choices = []) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));
  /** @param {string} choice */
  const button = (choice) => {
    const element = el(choice ? "button.primary" : "button", {}, choice || "Close");
    element.addEventListener("click", () => dialog.close(choice));
    return element;
  };
  byId("dialog-title").textContent = title;
  byId("dialog-text").textContent = text;
  byId("dialog-choices").replaceChildren(...["", ...choices].map(button));
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true }));
}

/**
 * Shows the first few items, and the rest on request.
 * @param {string} tag
 * @param {Element[]} items
 * @param {number} few
 */
export function shortList(tag, items, few) {
  const rest = items.slice(few);
  return [
    el(tag, {}, items.slice(0, few)),
    rest.length > 0 && el("details", {}, el("summary", {}, `${rest.length} more`), el(tag, {}, rest)),
  ];
}
