// The jobs' card. The types are those of /v1/jobs in /openapi.json.

import { ask, el } from "./dom.js";
import { ago, duration, number, withCode } from "./format.js";

/**
 * @typedef {{provider: string, state: string, jobs: number}} Count
 * @typedef {{id: string, caller: string, provider: string, method: string, route: string | null, state: string,
 *   attempts: number, not_before: string | null, created_at: string, status: number | null,
 *   reason: string | null, in_doubt: boolean, can_retry: boolean, warning: string | null}} Job
 * @typedef {{jobs: Job[], next: number | null}} Page
 */

const PAGE = 10;
/** The states, in the order of their need for attention. */
const TONES = { review: "warn", waiting: "plain", sending: "good", stopped: "bad", done: "good", cancelled: "plain" };

/** The state that was chosen, and the `before` of each page past the first. */
const view = { state: "", pages: /** @type {string[]} */ ([]) };

/**
 * @param {Count[]} counts
 * @param {(path: string) => Promise<Page>} get
 */
export async function jobsCard(counts, get) {
  const totals = Object.entries(TONES)
    .map(([state, tone]) => {
      const jobs = counts.reduce((sum, count) => sum + (count.state === state ? count.jobs : 0), 0);
      return { state, tone, jobs };
    })
    .filter(({ jobs }) => jobs > 0);
  const shown = totals.find(({ state }) => state === view.state) ?? totals[0];
  if (!shown) return [];
  if (shown.state !== view.state) view.pages = [];
  const before = view.pages.at(-1);
  const page = await get(`v1/jobs?state=${shown.state}&limit=${PAGE}${before ? `&before=${before}` : ""}`);

  const filters = totals.map(({ state, jobs }) => {
    const data = { "data-key": state, "data-action": "filter", "data-state": state };
    return el("button", { ...data, "aria-pressed": String(state === shown.state) }, `${state} ${number(jobs)}`);
  });
  const paging = [
    before && el("button", { "data-key": "newer", "data-action": "newer" }, "Newer"),
    page.next !== null &&
      el("button", { "data-key": "older", "data-action": "older", "data-state": shown.state, "data-before": page.next }, "Older"),
  ];
  const headings = ["Job", "Call", "Attempts", "Why", ""].map((text) => el(text ? "th" : "td", {}, text));
  return [
    el(
      "section.card",
      { "aria-label": "Jobs" },
      el("header", {}, el("h2", {}, "Jobs"), el("div.actions.filters", {}, filters), el("div.actions", {}, paging)),
      el("div", {}, el("table", {}, el("thead", {}, el("tr", {}, headings)), el("tbody", {}, page.jobs.map((job) => row(job, shown.tone))))),
    ),
  ];
}

/**
 * @param {Job} job
 * @param {string} tone
 */
function row(job, tone) {
  const { id, caller, state } = job;
  /** @param {string} label */
  const button = (label) => {
    const data = { "data-key": label, "data-action": label.toLowerCase(), "data-job": id, "data-caller": caller };
    const risks = { "data-doubt": job.in_doubt ? "yes" : "", "data-final": job.warning ? "yes" : "" };
    return el("button", { ...data, ...risks, "aria-label": `${label} ${id}` }, label);
  };
  const due = job.not_before ? (Date.parse(job.not_before) - Date.now()) / 1000 : 0;
  const why = [due > 0 && `Not before ${duration(due)} from now.`, job.reason ?? (job.status && `Answered ${job.status}.`)];
  const stored = `stored ${ago((Date.now() - Date.parse(job.created_at)) / 1000)}${caller && ` by ${caller}`}`;
  return el(
    "tr",
    { "data-key": JSON.stringify([caller, id]) },
    el("td.job", {}, el("span.name", {}, id), " ", el(`span.pill.${tone}`, {}, state), el("span.muted", {}, stored)),
    el("td.call", {}, job.provider, el("span.muted", {}, job.route ?? job.method)),
    el("td.attempts", {}, String(job.attempts)),
    el("td.why", {}, withCode(why.filter(Boolean).join(" "))),
    el(
      "td",
      {},
      el(
        "div.actions",
        {},
        state === "review" && button("Resolve"),
        job.can_retry && button("Retry"),
        ["review", "waiting"].includes(state) && button("Cancel"),
      ),
    ),
  );
}

/**
 * Carries out one of this card's buttons. Whatever cannot be undone is confirmed first.
 * @param {DOMStringMap} data
 * @param {(path: string) => Promise<unknown>} post
 */
export async function actOnJobs({ action, state = "", before = "", job = "", caller = "", doubt, final }, post) {
  const path = `v1/jobs/${encodeURIComponent(job)}/${action}?caller=${encodeURIComponent(caller)}`;
  const warning = doubt ? " An earlier attempt may already have had its effect." : "";
  const erasure = final ? " Its caller's credentials are erased, so it cannot be retried afterwards." : "";
  switch (action) {
    case "filter":
      return void Object.assign(view, { state, pages: [] });
    case "older":
      return void Object.assign(view, { state, pages: [...view.pages, before] });
    case "newer":
      return void view.pages.pop();
    case "resolve": {
      const [no, yes] = ["It did not happen", "It happened"];
      const question = `Check at the provider whether the write happened. Nothing is sent.${erasure}`;
      const answer = await ask(`Resolve ${job}`, question, [no, yes]);
      return answer && post(`${path}&as=${answer === yes ? "done" : "stopped"}`);
    }
    case "retry":
      return (await ask(`Retry ${job}`, `The call is sent again.${warning}`, ["Send it again"])) && post(path);
    case "cancel":
      return (await ask(`Cancel ${job}`, `The call is not sent.${warning}${erasure}`, ["Cancel the job"])) && post(path);
  }
}
