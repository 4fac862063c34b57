// One provider: its state and what can be done about it, what has happened, and who did it.

import { accounts, refusals } from "./accounts.js";
import { api } from "./api.js";
import { act, ask, tell } from "./dialog.js";
import { button, el } from "./dom.js";
import { count, duration, number, rate, withCode } from "./format.js";
import { cause, notes, statePill } from "./overview.js";
import { Fetched, address, chips, link, linkWith } from "./page.js";
import { plots } from "./plot.js";
import { usageCard } from "./usage.js";

/** @typedef {import("./api.js").Provider} Provider */

const RANGES = { "5min": "5 min", "1h": "Hour", "24h": "Day", "30d": "30 days" };

/** @type {Fetched<Provider>} */
const status = new Fetched();
/** @type {Fetched<import("./plot.js").History>} */
const history = new Fetched();
/** It is chosen when the page opens. */
let usualRange = "";
addEventListener("changed", () => status.expire());
addEventListener("hashchange", () => {
  if (address().path[0] !== "providers") usualRange = "";
});

/** @type {import("./page.js").Page} */
export function providerPage({ path: [, name = ""], query }) {
  const provider = status.get(name, 900, () => api("GET", ["providers", name]));
  if (!provider) return [status.notice()];
  // Where nothing moves now, what matters has happened earlier.
  usualRange ||= provider.state === "spent" || provider.traffic.accepted_per_s === 0 ? "1h" : "5min";
  const range = query.range ?? usualRange;
  const steps = history.get([name, range], 900, () => api("GET", ["providers", name, "history"], { range }));

  const ranges = Object.entries(RANGES);
  const findings = provider.findings.map(({ code, summary, advice }) =>
    el("li.notice.plain", { "data-code": code }, el("strong", {}, withCode(summary)), " ", el("span", {}, withCode(advice))),
  );
  return [
    el("header.heading", {}, el("h1", {}, name), statePill(provider), el("div.actions", {}, controls(name, provider))),
    status.notice(),
    el(
      "section.card",
      { "aria-label": "Now" },
      cause(provider),
      notes(provider),
      figures(name, provider),
      findings.length > 0 && el("ul.findings", { "aria-label": "Findings" }, findings),
    ),
    el(
      "section.card",
      { "aria-label": "History" },
      el(
        "header",
        {},
        el("h2", {}, "History"),
        chips(
          "Range",
          ranges.map(([value, text]) => [text, linkWith({ range: value }), value === range]),
        ),
      ),
      history.notice(),
      steps && plots(steps, provider.traffic.limit_per_s),
    ),
    usageCard(query, { provider: name, since: range === "5min" ? "1h" : range }),
    el(
      "div.columns",
      {},
      accounts(name, provider, (account) => act(() => reset(name, account))),
      refusals(provider),
    ),
  ];
}

/**
 * @param {string} name
 * @param {Provider} provider
 */
function figures(name, { traffic, queue, waiting_for, in_flight, oldest_wait_s: oldest, deferred, saved, jobs, fleet }) {
  /** @type {(amounts: Record<string, number>) => [string, string]} */
  const split = (amounts) => {
    const parts = Object.entries(amounts).filter(([, amount]) => amount > 0);
    const sum = parts.reduce((sum, [, amount]) => sum + amount, 0);
    return [number(sum), parts.map(([kind, amount]) => `${number(amount)} ${kind}`).join(", ")];
  };
  /** @type {(label: string, value: import("./dom.js").Child, detail: import("./dom.js").Child) => Element} */
  const figure = (label, value, detail) =>
    el("div", { "data-key": label }, el("dt", {}, label), el("dd.value", {}, value), el("dd.muted", {}, detail));
  /** @type {(state: string, text: string) => Element} */
  const toJobs = (state, text) => el("a", { href: link(["jobs"], { state, provider: name }) }, text);
  const errors = Object.entries({ refused: traffic.refused_per_s, failed: traffic.failed_per_s }).filter(([, it]) => it > 0);
  const waits = Object.entries(traffic.lane_wait_s)
    .filter(([, wait]) => wait > 0)
    .map(([lane, wait]) => `${lane} ${duration(wait)}`);
  const [waiting, lanes] = split(queue);
  const [savings, how] = split(saved);
  return [
    el(
      "dl.figures",
      {},
      figure("Accepted", rate(traffic.accepted_per_s), errors.map(([kind, it]) => `${rate(it)} ${kind}`).join(", ")),
      figure("Waiting", waiting, [lanes, `${number(in_flight)} in flight`].filter(Boolean).join("; ")),
      figure("Oldest wait", oldest === null ? "–" : duration(oldest), waits.length > 0 && `mean: ${waits.join(", ")}`),
      figure("Deferred", number(deferred), "in 5 minutes"),
      figure("Saved", savings, how && `${how}, since the start`),
      figure(
        "Jobs waiting",
        toJobs("waiting", number(jobs.waiting)),
        jobs.in_review > 0 && toJobs("review", `${number(jobs.in_review)} in review`),
      ),
    ),
    waiting_for.length > 1 && el("p.muted", {}, waiting_for.map(({ calls, what }) => `${number(calls)} for ${what}`).join(" · ")),
    (fleet?.members ?? 0) > 1 &&
      el(
        "p.muted",
        {},
        `This is one of ${fleet?.members} gateways. They share limits and pauses; traffic and usage are this one's alone.`,
      ),
  ];
}

/**
 * @param {string} name
 * @param {Provider} provider
 */
function controls(name, { paused, fleet }) {
  const reach =
    fleet?.mode === "shared"
      ? " It holds for every gateway."
      : " This gateway is cut off from Redis, so the others do not hear of it yet.";
  const everywhere = fleet ? reach : "";
  const pause = async () => {
    const text = `Nothing more is sent until you resume, even after a restart. Jobs wait. Held calls are deferred with 429 once their wait is up.${everywhere}`;
    if (!(await ask(`Pause ${name}?`, { text }, ["Pause it"]))) return;
    await api("POST", ["providers", name, "pause"]);
    tell("good", `${name} is paused.${everywhere}`);
  };
  const resume = async () => {
    if (
      !(await ask(`Resume ${name}?`, { text: `Calls and jobs that wait go again, within the limits.${everywhere}` }, [
        "Resume it",
      ]))
    )
      return;
    await api("POST", ["providers", name, "resume"]);
    tell("good", `${name} is resumed.`);
  };
  return [
    button(paused ? "Resume" : "Pause", () => act(paused ? resume : pause), { "data-key": "pause", class: paused && "primary" }),
    button("Reset", () => act(() => reset(name))),
  ];
}

/**
 * @param {string} name
 * @param {string} [account]
 */
async function reset(name, account) {
  const warnings = [
    "This cannot be undone. Calls go before the time that the provider asked for, and some providers then block for longer.",
  ];
  const text =
    "It lifts the pauses, and drops what Paceline has learned. What is counted against your own limits and budgets stays.";
  if (!(await ask(`Reset ${account ? `the account ${account} of ` : ""}${name}?`, { warnings, text }, ["Reset it"]))) return;
  const { pauses_lifted, lessons_dropped, paused } = await api("POST", ["providers", name, "reset"], { account });
  const rest = paused ? " An operator's pause stays until you resume." : "";
  tell("good", `${count(pauses_lifted, "pause")} lifted, and ${count(lessons_dropped, "lesson")} dropped.${rest}`);
}
