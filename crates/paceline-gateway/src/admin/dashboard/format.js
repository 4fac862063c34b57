// Numbers and times as people read them.

/** The gateway's clock, less this device's. */
let skewMs = 0;

/** @param {string} now */
export function setClock(now) {
  skewMs = Date.parse(now) - Date.now();
}

export function now() {
  return Date.now() + skewMs;
}

/** @param {number} value */
export function number(value) {
  const digits = value >= 100 ? 0 : value >= 1 ? 1 : 2;
  return value.toLocaleString("en", { maximumFractionDigits: digits });
}

/**
 * @param {number} amount
 * @param {string} noun
 */
export function count(amount, noun) {
  return `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds > 0 && seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 10) return `${number(seconds)} s`;
  if (seconds < 90) return `${Math.round(seconds)} s`;
  const minutes = Math.round(seconds / 60);
  if (minutes < 90) return `${minutes} min`;
  if (minutes < 48 * 60) return `${Math.floor(minutes / 60)} h${minutes % 60 ? ` ${minutes % 60} min` : ""}`;
  return `${Math.round(minutes / (24 * 60))} days`;
}

/** @param {number} seconds */
export function ago(seconds) {
  return seconds < 1 ? "just now" : `${duration(Math.round(seconds))} ago`;
}

/** @param {string} time */
export function secondsSince(time) {
  return (now() - Date.parse(time)) / 1000;
}

/**
 * In this device's time zone, with the date unless it is today.
 * @param {string | number} time
 */
export function clock(time, withSeconds = true) {
  const date = new Date(time);
  const day = date.toLocaleDateString("en", { month: "short", day: "numeric" });
  const hour = date.toLocaleTimeString("en-GB", { timeStyle: withSeconds ? "medium" : "short" });
  return date.toDateString() === new Date(now()).toDateString() ? hour : `${day}, ${hour}`.replaceAll(" ", "\u00a0");
}

/** @param {number} perSecond */
export function rate(perSecond) {
  return perSecond >= 0.5 || perSecond === 0 ? `${number(perSecond)}/s` : `${number(60 * perSecond)}/min`;
}

/** @param {string} words */
export function sentence(words) {
  return `${words.charAt(0).toUpperCase()}${words.slice(1)}${words.endsWith(".") ? "" : "."}`;
}

/**
 * Sets the names of settings, which the API writes in backticks, as code.
 * @param {string} text
 */
export function withCode(text) {
  return text.split(/`([A-Za-z][\w.:= "-]*)`/).map((part, index) => {
    return index % 2 === 0 ? part : Object.assign(document.createElement("code"), { textContent: part });
  });
}
