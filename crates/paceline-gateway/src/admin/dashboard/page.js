// What all pages have in common: their address, and how they are drawn again.

import { describe, queryOf } from "./api.js";
import { el, searchField } from "./dom.js";
import { sentence } from "./format.js";

/**
 * @typedef {{path: string[], query: Record<string, string>}} Address
 * @typedef {(address: Address, overview: import("./api.js").Overview) => import("./dom.js").Child[]} Page
 */

/** It is kept after the `#`, so that every view can be linked to. */
export function address() {
  const { pathname, searchParams } = new URL(`page:${location.hash.slice(1)}`);
  const segments = new URLSearchParams(
    pathname
      .split("/")
      .filter(Boolean)
      .map((part) => `s=${part}`)
      .join("&"),
  );
  return { path: segments.getAll("s"), query: Object.fromEntries(searchParams) };
}

/**
 * @param {string[]} path
 * @param {import("./api.js").Query} query
 */
export function link(path, query = {}) {
  const text = String(queryOf(query));
  return `#/${path.map(encodeURIComponent).join("/")}${text && `?${text}`}`;
}

/**
 * The present address with these parameters changed.
 * @param {import("./api.js").Query} changes
 */
export function linkWith(changes) {
  const { path, query } = address();
  return link(path, { ...query, ...changes });
}

export function redraw() {
  dispatchEvent(new Event("redraw"));
}

/**
 * Something that a page has fetched. Drawing never waits for it, so a slow answer holds up nothing else.
 * @template T
 */
export class Fetched {
  /** @type {T | undefined} */
  value;
  error = "";
  #key = "";
  #began = 0;
  #dueAt = 0;

  /**
   * Gives what it has for `key`, and fetches in the background if that is older than `freshMs`.
   * @param {unknown} key
   * @param {number} freshMs
   * @param {() => Promise<T>} fetch
   */
  get(key, freshMs, fetch) {
    if (JSON.stringify(key) !== this.#key) {
      this.#key = JSON.stringify(key);
      this.value = undefined;
      this.error = "";
      this.expire();
    }
    if (performance.now() >= this.#dueAt) this.#fetch(freshMs, fetch);
    return this.value;
  }

  expire() {
    this.#dueAt = 0;
  }

  /** Says why there is no value, or why it is out of date. */
  notice() {
    if (this.error) return el("p.notice.warn", { role: "alert" }, sentence(this.error));
    return this.value === undefined && el("p.muted", {}, "Loading…");
  }

  /**
   * @param {number} freshMs
   * @param {() => Promise<T>} fetch
   */
  async #fetch(freshMs, fetch) {
    const [mine, start] = [++this.#began, performance.now()];
    this.#dueAt = Infinity;
    const result = await fetch().then(
      (value) => ({ value, error: "" }),
      (error) => ({ error: describe(error) }),
    );
    if (mine !== this.#began) return;
    Object.assign(this, result);
    // A question that is slow to answer is asked less often.
    const rest = Math.max(result.error ? 3000 : freshMs, 5 * (performance.now() - start));
    if (this.#dueAt === Infinity) this.#dueAt = start + rest;
    redraw();
  }
}

/**
 * A row of links, of which one is chosen.
 * @param {string} label
 * @param {[text: string, href: string, isChosen: boolean][]} choices
 */
export function chips(label, choices) {
  const links = choices.map(([text, href, isChosen]) => el("a", { href, "aria-current": isChosen && "true" }, text));
  return el("nav.chips", { "aria-label": label }, links);
}

/**
 * A field whose value is a parameter of the address.
 * @param {string} name
 * @param {import("./dom.js").Attributes} attributes
 */
export function field(name, attributes) {
  return searchField({ name, value: address().query[name] ?? "", ...attributes }, (text) => setFilter(name, text));
}

/**
 * It adds no step to the browser's history, which typing would fill.
 * @param {string} name
 * @param {string} value
 */
export function setFilter(name, value) {
  location.replace(linkWith({ [name]: value || null, pages: null }));
}
