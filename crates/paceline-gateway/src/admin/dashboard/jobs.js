// The console for jobs. A page's rows keep their places: their states are kept up to date, and new jobs are only told of.

import { buttonsFor, buttonsForAll } from "./actions.js";
import { api } from "./api.js";
import { button, el } from "./dom.js";
import { ago, clock, count, number, secondsSince, sentence, withCode } from "./format.js";
import { TONES, fetchPart, jobPill, linkTo, result } from "./job.js";
import { Fetched, chips, field, link, linkWith, redraw, setFilter } from "./page.js";

/** @typedef {import("./api.js").Job} Job */
/** @typedef {import("./api.js").JobPage} JobPage */

const FILTERS = ["state", "search", "provider", "caller", "method", "route", "since", "until"];
const ROWS = 25;

/** @type {Fetched<JobPage>} */
const listed = new Fetched();
/** @type {Fetched<JobPage>} */
const refreshed = new Fetched();
/** @type {Fetched<JobPage>} */
const counted = new Fetched();
/** @type {Fetched<(import("./api.js").JobRequest | string)[]>} */
const requests = new Fetched();

/** The versions of the ticked jobs, so that a job which changes is no longer ticked. "all" is the whole filter. */
let ticked = /** @type {Set<string> | "all"} */ (new Set());
let loads = 0;
/** How many jobs matched when the rows were fetched. */
let firstTotal = /** @type {number | undefined} */ (undefined);

addEventListener("hashchange", reload);
addEventListener("changed", () => [refreshed, counted].forEach((it) => it.expire()));

function reload() {
  loads += 1;
  ticked = new Set();
  firstTotal = undefined;
  redraw();
}

/** @type {import("./page.js").Page} */
export function jobsPage({ query }, { providers, jobs: counts }) {
  const filter = Object.fromEntries(FILTERS.map((name) => [name, query[name]]));
  for (const name of ["since", "until"]) filter[name] &&= inUtc(filter[name]);
  // The `before` of each page past the first.
  const pages = query.pages?.split(",") ?? [];
  const page = listed.get([filter, pages, loads], Infinity, () =>
    api("GET", ["jobs"], { ...filter, limit: ROWS, before: pages.at(-1) }),
  );
  const names = [...new Set([...providers, ...(counts ?? [])].map((it) => it.provider))].sort();

  /** @param {string | undefined} state */
  const inState = (state) =>
    (counts ?? [])
      .filter((it) => it.state === (state ?? it.state) && it.provider === (query.provider ?? it.provider))
      .reduce((sum, it) => sum + it.jobs, 0);
  const hasDetails = FILTERS.some((name) => query[name] && name !== "state" && name !== "provider");
  // Counting may read every job, so it comes after the rows, and only where the overview cannot say.
  const total = hasDetails
    ? page && counted.get([filter, loads], 5000, () => api("GET", ["jobs"], { ...filter, limit: 1, count: true }))?.matching.jobs
    : inState(query.state);

  const states = [undefined, ...Object.keys(TONES)];
  return [
    el(
      "header.heading",
      {},
      el("h1", {}, "Jobs"),
      chips(
        "State",
        states.map((state) => {
          const text = `${state ?? "all"}${hasDetails ? "" : ` ${number(inState(state))}`}`;
          return [text, linkWith({ state, pages: null }), state === query.state];
        }),
      ),
    ),
    el("section.card", { "aria-label": "Jobs" }, filters(query, names), ...list(filter, pages, page, total)),
  ];
}

/**
 * Rows show this device's time, so a time that is typed without a zone is in that too.
 * @param {string} text
 */
function inUtc(text) {
  const [, date, time = "00:00"] = text.match(/^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d(?::\d\d)?))?$/) ?? [];
  return (date && new Date(`${date}T${time}`).toJSON()) || text;
}

/**
 * @param {Record<string, string>} query
 * @param {string[]} providers
 */
function filters(query, providers) {
  /** @type {(text: string, control: Element) => Element} */
  const labelled = (text, control) => el("label", { "data-key": text }, el("span.muted", {}, text), control);
  /** @type {(name: string, values: string[]) => Element} */
  const select = (name, values) => {
    const chosen = query[name] ?? "";
    const options = [...new Set(["", ...values, chosen])].map((value) =>
      el("option", { value, selected: value === chosen }, value || "any"),
    );
    /** @param {Event} event */
    const onchange = ({ target }) => setFilter(name, /** @type {HTMLSelectElement} */ (target).value);
    return el("select", { name, value: chosen, onchange }, options);
  };
  const used = FILTERS.slice(2).filter((name) => query[name]).length;
  return el(
    "div.filters",
    { role: "search" },
    labelled("Id", field("search", { placeholder: "any part of it" })),
    el(
      "details",
      { open: used > 0 || matchMedia("(width >= 52rem)").matches },
      el("summary", {}, used > 0 ? `Filters (${used})` : "Filters"),
      el(
        "div.fields",
        {},
        labelled("Provider", select("provider", providers)),
        labelled("Caller", field("caller", {})),
        labelled("Method", select("method", ["GET", "POST", "PUT", "PATCH", "DELETE"])),
        labelled("Route", field("route", { placeholder: "POST /orders" })),
        labelled("Stored since", field("since", { placeholder: "2h, or 2027-01-31" })),
        labelled("Stored until", field("until", { placeholder: "2027-01-31 09:30" })),
      ),
    ),
  );
}

/**
 * @param {Record<string, string | undefined>} filter
 * @param {string[]} pages
 * @param {JobPage | undefined} page
 * @param {number | undefined} total
 */
function list(filter, pages, page, total) {
  const first = page?.jobs ?? [];
  const versions = first.map((job) => job.version).join();
  const latest = versions ? refreshed.get(versions, 900, () => api("GET", ["jobs"], { versions }))?.jobs : undefined;
  const jobs = first.map((job) => latest?.find((it) => it.id === job.id && it.caller === job.caller) ?? job);
  const previews = requests.get(versions, Infinity, () =>
    Promise.all(first.map((job) => fetchPart(job, "request", 160).catch(() => ""))),
  );
  const chosen = jobs.filter((job) => ticked === "all" || ticked.has(job.version));

  /** @param {string[]} pages */
  const go = (pages) => () => (location.hash = linkWith({ pages: pages.join() || null }));
  /** @param {Job[] | "all"} jobs */
  const tick = (jobs) => {
    ticked = jobs === "all" ? jobs : new Set(jobs.map((job) => job.version));
    redraw();
  };
  if (page && jobs.length === 0 && pages.length > 0) location.replace(linkWith({ pages: pages.slice(0, -1).join() || null }));

  firstTotal ??= total;
  const mayTickAll = filter.state !== undefined && (total ?? 0) > 0;
  const isAll = ticked === "all";
  const summary = isAll
    ? "All that match"
    : chosen.length > 0
      ? `${chosen.length} selected`
      : total === undefined
        ? ""
        : count(total, "job");
  return [
    el(
      "div.toolbar",
      {},
      el(
        "label.tick",
        {},
        el("input", {
          type: "checkbox",
          checked: jobs.length > 0 && chosen.length === jobs.length,
          "aria-label": "Select this page",
          onchange: () => tick(chosen.length === jobs.length ? [] : jobs),
        }),
        el("span.total", {}, summary),
      ),
      mayTickAll && button(`Select all ${number(total ?? 0)}`, !isAll && (() => tick("all")), { "data-key": "all" }),
      el("div.actions", {}, isAll ? buttonsForAll(filter, reload) : buttonsFor(chosen, () => tick([]))),
      el(
        "div.paging",
        {},
        button("Refresh", reload, { class: total !== firstTotal && "primary" }),
        button("Newer", pages.length > 0 && go(pages.slice(0, -1))),
        button("Older", typeof page?.next === "number" && go([...pages, String(page.next)])),
      ),
    ),
    listed.notice(),
    page &&
      jobs.length === 0 &&
      el(
        "p.muted",
        {},
        "No job matches. ",
        filter.state && el("a", { href: link(["jobs"], { ...filter, state: null }) }, "Look in all states."),
      ),
    el(
      "ul.jobs",
      {},
      jobs.map((job, index) => {
        const isTicked = chosen.includes(job);
        const toggle = () => tick(jobs.filter((it) => (it === job ? !isTicked : chosen.includes(it))));
        return row(
          job,
          previews?.[index],
          el("input", { type: "checkbox", checked: isTicked, "aria-label": `Select ${job.id}`, onchange: toggle }),
        );
      }),
    ),
  ];
}

/**
 * Each part has one line, so that a row keeps its height whatever becomes of its job.
 * @param {Job} job
 * @param {import("./api.js").JobRequest | string | undefined} request
 * @param {Element} checkbox
 */
function row(job, request, checkbox) {
  const shown = typeof request === "object" ? request : undefined;
  const order = shown?.headers["paceline-order"] ?? shown?.headers["paceline-replace"];
  const last = job.history.at(-1);
  const attempt = last
    ? `${result(job, last)} at ${clock(last.sent_at)}, attempt ${last.number}`
    : job.attempts > 0
      ? count(job.attempts, "attempt")
      : "not sent yet";
  const origin = [job.provider, job.caller && `from ${job.caller}`, ago(secondsSince(job.created_at))]
    .filter(Boolean)
    .join(" · ");
  const reason = job.reason ? sentence(job.reason) : job.not_before ? `Not before ${clock(job.not_before)}.` : "";
  return el(
    "li",
    { "data-key": JSON.stringify([job.caller, job.id]) },
    el("label.tick", {}, checkbox),
    el("div.job", {}, el("a.name", { href: linkTo(job), title: job.id }, job.id), el("span.muted", {}, origin)),
    el("div.state", {}, jobPill(job)),
    el(
      "div.call",
      {},
      el("span.line", {}, shown ? `${job.method} ${shown.path}` : (job.route ?? job.method)),
      el("span.line.muted", {}, order && `order ${order} · `, shown?.body),
    ),
    el("div.outcome", {}, el("span", {}, attempt), el("span.muted", { title: reason }, withCode(reason))),
  );
}
