// Builds and updates the page. Strings only ever become text nodes and attribute values.

/** @typedef {Node | string | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[]} Child */
/** @typedef {Record<string, string | number | boolean | null | ((event: Event) => unknown)>} Attributes */

/** These are set as properties, and not as attributes. */
const PROPERTIES = ["onclick", "onchange", "oninput", "onpointermove", "onpointerleave", "checked"];

/**
 * @param {string} tag A name, and then classes after dots, as in `p.muted`.
 * @param {Attributes} attributes Those that are false or null are left out.
 * @param {Child[]} children
 */
export function el(tag, attributes = {}, ...children) {
  const [name = "", ...classes] = tag.split(".");
  const element = ["svg", "path"].includes(name)
    ? document.createElementNS("http://www.w3.org/2000/svg", name)
    : document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (PROPERTIES.includes(key)) Reflect.set(element, key, value);
    else if (value !== false && value !== null) element.setAttribute(key, value === true ? "" : String(value));
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Changes only what differs, so that focus, typed text and open details outlast each refresh.
 * A node with a `data-key` is never reused for another key, so a focused button keeps its meaning.
 * @param {Node} parent
 * @param {Child[]} children
 */
export function show(parent, children) {
  const spare = [...parent.childNodes];
  const nodes = children.flat().flatMap((child) => {
    if (!child) return [];
    const node = typeof child === "string" ? new Text(child) : child;
    const index = spare.findIndex((old) => identity(old) === identity(node));
    const [old] = index < 0 ? [] : spare.splice(index, 1);
    return [old ? update(old, node) : node];
  });
  for (const old of spare) old.remove();
  nodes.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

/** @param {Node} node */
function identity(node) {
  if (!(node instanceof Element)) return "";
  return `${node.nodeName} ${node.getAttribute("data-key") ?? node.getAttribute("name") ?? node.classList[0]}`;
}

/**
 * @param {Node} old
 * @param {Node} wanted
 */
function update(old, wanted) {
  if (!(old instanceof Element && wanted instanceof Element)) {
    if (old.nodeValue !== wanted.nodeValue) old.nodeValue = wanted.nodeValue;
    return old;
  }
  // What a person has typed or chosen stands until the page itself has another value for the field.
  const value = wanted.getAttribute("value");
  const hasNewValue = old.matches("input, select") && value !== old.getAttribute("value");
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value && name !== "open") old.setAttribute(name, value);
  }
  for (const name of PROPERTIES) if (name in wanted) Reflect.set(old, name, Reflect.get(wanted, name));
  show(old, [...wanted.childNodes]);
  if (hasNewValue && Reflect.get(old, "value").trim() !== value) Reflect.set(old, "value", value);
  return old;
}

/** @type {ReturnType<typeof setTimeout> | undefined} */
let typing;

/**
 * A text field that takes effect once its typist has paused.
 * @param {Attributes} attributes
 * @param {(text: string) => void} apply
 */
export function searchField(attributes, apply) {
  /** @param {Event} event */
  const oninput = ({ target }) => {
    const input = /** @type {HTMLInputElement} */ (target);
    clearTimeout(typing);
    typing = setTimeout(() => input.isConnected && apply(input.value.trim()), 400);
  };
  return el("input", { type: "search", autocomplete: "off", oninput, ...attributes });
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

/**
 * One that is not enabled keeps its place and its focus, which a disabled button would lose.
 * @param {string} label
 * @param {false | (() => unknown)} press
 * @param {Attributes} attributes
 */
export function button(label, press, attributes = {}) {
  const state = { onclick: press || null, "aria-disabled": !press && "true" };
  return el("button", { "data-key": label, ...state, ...attributes }, label);
}
