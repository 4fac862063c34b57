// A provider's history as bars, in SVG that stretches to its box.

import { el } from "./dom.js";
import { clock, duration, now, number, rate } from "./format.js";
import { redraw } from "./page.js";

/**
 * @typedef {"accepted" | "refused" | "failed" | "deferred" | "saved" | "queue" | "longest_wait_s"} Figure
 * @typedef {{start: number, step_s: number, steps: Record<Figure, number>[]}} History
 * @typedef {[name: string, figure: Figure, tone: string]} Series
 */

const HEIGHT = 100;
/** How far along the plots the pointer is, from 0 to 1. The legends then tell of that step. */
let pointer = NaN;

/**
 * @param {History} history
 * @param {number | null} limit Requests a second.
 */
export function plots(history, limit) {
  const { step_s } = history;
  /** @type {Series[]} */
  const calls = [
    ["accepted", "accepted", "good"],
    ["saved", "saved", "busy"],
    ["refused", "refused", "warn"],
    ["failed", "failed", "bad"],
    ["deferred", "deferred", "other"],
  ];
  // A limit that was just learned or written says nothing of the hours before.
  const isByTheSecond = step_s < 60;
  const [title, scale] = isByTheSecond ? ["Calls a second", 1 / step_s] : [`Calls in each ${duration(step_s)}`, 1];
  return el(
    "div.plots",
    {},
    plot(history, { title, series: calls, scale, adds: true, limit: isByTheSecond ? limit : null, write: number }),
    plot(history, { title: "Calls waiting", series: [["most", "queue", "plain"]], write: number }),
    plot(history, { title: "Longest wait", series: [["longest", "longest_wait_s", "plain"]], write: duration }),
  );
}

/**
 * @param {History} history
 * @param {object} plot
 * @param {string} plot.title
 * @param {Series[]} plot.series They are stacked.
 * @param {number} [plot.scale] From a step's figure to its bar.
 * @param {boolean} [plot.adds] Its figures are counts, so the legend gives their sums.
 * @param {number | null} [plot.limit]
 * @param {(value: number) => string} plot.write
 */
function plot({ start, step_s, steps }, { title, series, scale = 1, adds = false, limit = null, write }) {
  const peak = Math.max(...steps.map((step) => series.reduce((sum, [, figure]) => sum + step[figure] * scale, 0)));
  const top = roundUp(Math.max(peak, (limit ?? 0) * 1.05, adds && scale < 1 ? 1 : 2));
  const floors = steps.map(() => 0);
  const bars = series.map(([, figure, tone]) => {
    const shapes = steps.map((step, index) => {
      if (step[figure] === 0) return "";
      // One failure among thousands of calls can still be seen.
      const [floor, height] = [floors[index] ?? 0, Math.max(1, (HEIGHT * step[figure] * scale) / top)];
      floors[index] = floor + height;
      return `M${index + 0.1} ${(HEIGHT - floor).toFixed(1)}h0.8v${(-height).toFixed(1)}h-0.8z`;
    });
    return el(`path.bars.${tone}`, { d: shapes.join("") });
  });

  const index = Math.min(steps.length - 1, Math.floor(pointer * steps.length));
  const chosen = steps[index];
  const legend = series.map(([name, figure, tone]) => {
    const values = (chosen ? [chosen] : steps).map((step) => step[figure]);
    const value = adds ? Math.round(values.reduce((sum, it) => sum + it)) : Math.max(...values);
    return (value > 0 || figure === series[0]?.[1]) && el(`li.key.${tone}`, {}, `${name} `, el("b", {}, write(value)));
  });
  /** @param {number} step */
  const time = (step) => clock(Math.min(now(), 1000 * (start + step * step_s)), step_s < 60);
  /** @param {Event} event */
  const onpointermove = (event) => {
    const box = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
    pointer =
      event.type === "pointermove" ? Math.max(0, /** @type {PointerEvent} */ (event).clientX - box.left) / box.width : NaN;
    redraw();
  };
  const picture = { viewBox: `0 0 ${steps.length} ${HEIGHT}`, preserveAspectRatio: "none", role: "img" };
  return el(
    "figure",
    { "data-key": series[0]?.[1] ?? "", "data-empty": peak === 0 },
    el("figcaption", {}, el("h3", {}, title), chosen && el("span.muted", {}, `${time(index)} to ${time(index + 1)}`)),
    el(
      "div.plot",
      {},
      el(
        "div.scale",
        { "aria-hidden": "true" },
        [top, top / 2, 0].map((tick) => el("span", {}, tick ? write(tick) : "0")),
      ),
      el(
        "svg",
        {
          ...picture,
          "aria-label": `${title} since ${time(0)}: at most ${write(peak)}`,
          onpointermove,
          onpointerleave: onpointermove,
        },
        el("path.grid", { d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${steps.length}`).join("") }),
        chosen && el("path.chosen", { d: `M${index} 0h1V${HEIGHT}h-1z` }),
        bars,
        // The last step has not ended, and must not pass for a fall.
        el("path.unfinished", { d: `M${steps.length - 1} 0h1V${HEIGHT}h-1z` }),
        limit !== null && el("path.rule", { d: `M0 ${HEIGHT * (1 - limit / top)}H${steps.length}` }),
      ),
      el(
        "div.time",
        { "aria-hidden": "true" },
        [time(0), time(steps.length / 2), "now"].map((text) => el("span", {}, text)),
      ),
    ),
    el("ul.legend", {}, legend, limit !== null && el("li.limit", {}, "limit ", el("b", {}, rate(limit)))),
  );
}

/**
 * The next number that is round, and whose half is too.
 * @param {number} value
 */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 1.2, 1.6, 2, 2.4, 3, 4, 5, 6, 8].find((step) => step * power >= value) ?? 10);
}
