// A small plot of the last minutes, as SVG that stretches to its box.

import { el } from "./dom.js";
import { ago, duration, number } from "./format.js";

/** @typedef {import("./provider.js").Sample} Sample */

/**
 * @typedef {object} Series
 * @property {string} name
 * @property {string} tone A class that gives its colour.
 * @property {string} now Its value in words, for the legend.
 * @property {(sample: Sample) => number} value NaN where it has none.
 * @property {"area" | "line" | "rule"} kind Areas are stacked, and a rule is dashed.
 */

const SIZE = 1000;

/**
 * @param {object} plot
 * @param {string} plot.title
 * @param {string} plot.figure The headline value.
 * @param {string} plot.note
 * @param {Sample[]} plot.samples
 * @param {Series[]} plot.series
 * @param {number} plot.least The lowest top of the scale.
 * @param {(value: number) => string} [plot.write]
 */
export function plot({ title, figure, note, samples, series, least, write = number }) {
  const seconds = Math.max(60, samples[0]?.ago_s ?? 0);
  let level = samples.map(() => 0);
  const layers = series.map((one) => {
    const own = samples.map(one.value);
    if (one.kind !== "area") return { ...one, values: own };
    level = level.map((floor, index) => floor + (own[index] ?? 0));
    // Where a layer is empty, its edge would hide that of the one below.
    return { ...one, values: level.map((sum, index) => (own[index - 1] || own[index] || own[index + 1] ? sum : NaN)) };
  });
  const peak = Math.max(0, ...layers.flatMap((layer) => layer.values).filter(Number.isFinite));
  const top = roundUp(Math.max(peak * 1.05, least));

  // Each area is filled down to zero, so the tallest is drawn first.
  const ordered = [...layers.filter(({ kind }) => kind !== "rule").reverse(), ...layers.filter(({ kind }) => kind === "rule")];
  const paths = ordered.flatMap(({ kind, tone, values }) =>
    runs(samples, values, seconds, top).flatMap((points) => {
      const outline = `M${points.map(([x, y]) => `${x} ${y}`).join("L")}`;
      const fill = kind === "area" ? [el(`path.area.${tone}`, { d: `${outline}V${SIZE}H${points[0]?.[0]}Z` })] : [];
      return [...fill, el(`path.${kind === "rule" ? "rule" : "edge"}.${tone}`, { d: outline })];
    }),
  );
  const label = `${title} over the last ${duration(seconds)}: at most ${write(peak)}`;
  return el(
    "figure",
    { "data-key": title },
    el("figcaption", {}, el("h3", {}, title), el("strong", {}, figure), el("span.muted", {}, note)),
    el(
      "div.plot",
      {},
      el("div.scale", { "aria-hidden": "true" }, [top, top / 2, 0].map((tick) => el("span", {}, tick ? write(tick) : "0"))),
      el("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", role: "img", "aria-label": label },
        el("path.grid", { d: `M0 0H${SIZE}M0 ${SIZE / 2}H${SIZE}M0 ${SIZE}H${SIZE}` }),
        paths,
      ),
      el("div.time", { "aria-hidden": "true" }, el("span", {}, seconds < 90 ? ago(seconds) : `${number(seconds / 60)} min ago`), el("span", {}, "now")),
    ),
    el("ul.legend", {}, series.map((one) => el(`li.${one.tone}`, {}, `${one.name} `, el("b", {}, one.now)))),
  );
}

/**
 * The points of each stretch of samples. Between stretches the gateway was idle, or there is no value.
 * @param {Sample[]} samples
 * @param {number[]} values
 * @param {number} seconds
 * @param {number} top
 */
function runs(samples, values, seconds, top) {
  // Measured from a sample that is still fresh, so that the plot reaches its right edge.
  const last = samples.at(-1);
  const lag = last && last.ago_s < 2 * last.span_s ? last.ago_s : 0;
  /** @param {number} ago */
  const x = (ago) => Math.max(0, Math.round(SIZE * (1 - (ago - lag) / seconds)));
  /** @type {[number, number][][]} */
  const all = [];
  let previous = Infinity;
  samples.forEach(({ ago_s, span_s }, index) => {
    const y = Math.round(SIZE * (1 - (values[index] ?? 0) / top));
    if (!Number.isNaN(y)) {
      if (previous - ago_s > span_s + 2) all.push([[x(ago_s + span_s), y]]);
      all.at(-1)?.push([x(ago_s), y]);
    }
    previous = Number.isNaN(y) ? Infinity : ago_s;
  });
  return all;
}

/**
 * The next number that is round, and whose half is too.
 * @param {number} value
 */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 1.2, 1.6, 2, 2.4, 3, 4, 5, 6, 8].find((step) => step * power >= value) ?? 10);
}
