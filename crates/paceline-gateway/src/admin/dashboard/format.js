// Numbers as people read them.

/** @param {number} value */
export function number(value) {
  const digits = value >= 100 ? 0 : value >= 1 ? 1 : 2;
  return value.toLocaleString("en", { maximumFractionDigits: digits, notation: value >= 1e6 ? "compact" : "standard" });
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds > 0 && seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 10) return `${number(seconds)} s`;
  if (seconds < 90) return `${Math.round(seconds)} s`;
  const minutes = Math.round(seconds / 60);
  if (minutes < 90) return `${minutes} min`;
  if (minutes < 48 * 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return `${Math.round(minutes / (24 * 60))} days`;
}

/** @param {number} seconds */
export function ago(seconds) {
  return seconds < 1 ? "just now" : `${duration(Math.round(seconds))} ago`;
}

/**
 * Gives a way to write rates, all in the unit that suits `typical`.
 * @param {number} typical
 * @returns {{factor: number, write: (perSecond: number) => string}}
 */
export function rates(typical) {
  const [factor, unit] = typical >= 1 || typical === 0 ? [1, "s"] : typical >= 1 / 60 ? [60, "min"] : [3600, "hour"];
  return { factor, write: (perSecond) => `${number(perSecond * factor)}/${unit}` };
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
