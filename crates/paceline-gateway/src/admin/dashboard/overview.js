// Is anything wrong? One row for each provider, in the gateway's order and words.

import { el } from "./dom.js";
import { clock, count, duration, now, number, rate, withCode } from "./format.js";
import { link } from "./page.js";

const TONES = { down: "bad", failing: "bad", spent: "warn", paused: "warn", pacing: "busy", healthy: "good" };

/** The names, in the order in which they are shown. */
let order = /** @type {string[]} */ ([]);

/** @param {import("./api.js").Overview} overview */
export function title({ providers, jobs }) {
  const [worst, ...others] = providers.filter((it) => it.needs_attention);
  if (!worst) return jobs ? "" : "Job store down";
  const what = ["pacing", "healthy"].includes(worst.state) ? `: ${worst.notes[0]}` : ` ${worst.state}`;
  return `${worst.provider}${what}${others.length > 0 ? `, and ${others.length} more` : ""}`;
}

/** @type {import("./page.js").Page} */
export function overviewPage(_, { providers, jobs }) {
  // Rows keep their places under a mouse that is about to click one.
  const isAimedAt = matchMedia("(hover: hover)").matches && document.querySelector(".providers:hover") !== null;
  const names = providers.map((it) => it.provider);
  order = isAimedAt ? [...new Set([...order, ...names])] : names;
  const rows = providers.toSorted((a, b) => order.indexOf(a.provider) - order.indexOf(b.provider)).map(row);

  const troubled = providers.filter((it) => it.needs_attention).length;
  const states = Object.keys(TONES).map((state) => ({ state, providers: providers.filter((it) => it.state === state).length }));
  const headline = troubled
    ? `${troubled} of ${count(providers.length, "provider")} ${troubled === 1 ? "needs" : "need"} attention`
    : "No provider needs attention";
  const headings = ["Provider", "State", "", "Accepted", "Waiting", "Oldest wait", "Jobs waiting"];
  return [
    el(
      "header.heading",
      {},
      el("h1", {}, headline),
      el(
        "p.muted",
        {},
        states
          .filter((it) => it.providers)
          .map((it) => `${it.providers} ${it.state}`)
          .join(" · "),
      ),
    ),
    !jobs && el("p.notice.bad", {}, "The job store cannot be read, so jobs are not shown. The gateway's log says why."),
    providers.length > 0 &&
      el(
        "table.providers.card",
        {},
        el(
          "thead",
          {},
          el(
            "tr",
            {},
            headings.map((text, index) => el(index > 2 ? "th.figure" : "th", {}, text)),
          ),
        ),
        el("tbody", {}, rows),
      ),
  ];
}

/** @param {import("./api.js").Summary} summary */
function row(summary) {
  const { provider, traffic, waiting, oldest_wait_s: oldest, jobs, findings } = summary;
  /** @type {(label: string, text: string | false) => Element} */
  const figure = (label, text) => el(text ? "td.figure" : "td.figure.none", { "data-label": label }, text || "–");
  return el(
    `tr.row.${TONES[summary.state]}`,
    { "data-key": provider, "data-calm": !summary.needs_attention },
    el("th.name", { scope: "row" }, el("a.cover", { href: link(["providers", provider]) }, provider)),
    el("td.state", {}, statePill(summary)),
    el("td.cause", {}, cause(summary), notes(summary, findings)),
    figure("accepted", traffic.accepted_per_s > 0 && rate(traffic.accepted_per_s)),
    figure("waiting", waiting > 0 && number(waiting)),
    figure("oldest", oldest !== null && duration(oldest)),
    figure("jobs waiting", jobs.waiting > 0 && number(jobs.waiting)),
  );
}

/** @param {import("./api.js").Health} health */
export function statePill({ state }) {
  return el(`span.pill.state.${TONES[state]}`, {}, state);
}

/** @param {import("./api.js").Health} health */
export function cause({ cause, ends_in_s: left }) {
  const time = left !== null && left > 90 ? ` (${clock(now() + 1000 * left, false)})` : "";
  return el("p.why", {}, withCode(cause), left !== null && el("b", {}, ` Ends in ${duration(Math.ceil(left))}${time}.`));
}

/** @param {import("./api.js").Health} health */
export function notes({ notes }, findings = 0) {
  const items = notes.map((note) => el("li.tag.warn", {}, note));
  if (findings > 0) items.push(el("li.tag.plain", {}, count(findings, "finding")));
  return items.length > 0 && el("ul.notes", {}, items);
}
