// One job: what it sends, each attempt, and what it got.

import { buttonsFor } from "./actions.js";
import { Refused, api } from "./api.js";
import { el } from "./dom.js";
import { ago, clock, count, duration, number, secondsSince, sentence, withCode } from "./format.js";
import { Fetched, link } from "./page.js";

/** @typedef {import("./api.js").Job} Job */
/** @typedef {import("./api.js").Message} Message */

/** The states, in the order of their need for attention. */
export const TONES = { review: "warn", stopped: "bad", waiting: "plain", sending: "busy", done: "good", cancelled: "plain" };
/** @type {Record<string, string>} */
const RESULTS = {
  accepted: "accepted",
  refused: "refused for the rate",
  client_error: "rejected",
  server_error: "server error",
  unknown: "no answer",
  not_sent: "not sent",
};
const MAX_BODY_BYTES = 256 << 10;

/** @type {Fetched<Job>} */
const current = new Fetched();
/** @type {Fetched<[import("./api.js").JobRequest | string, (Message & {status: number}) | string]>} */
const messages = new Fetched();
addEventListener("changed", () => current.expire());

/** @param {{id: string, caller: string}} job */
export function linkTo({ id, caller }) {
  return link(["job"], { id, caller: caller || null });
}

/** @param {Job} job */
export function jobPill({ state, in_doubt }) {
  const isHiddenDoubt = in_doubt && state !== "review";
  return [el(`span.pill.${Reflect.get(TONES, state)}`, {}, state), isHiddenDoubt && el("span.pill.warn", {}, "in doubt")];
}

/**
 * @param {Job} job
 * @param {import("./api.js").Attempt} attempt
 */
export function result(job, { number, result, status }) {
  if (result === null) return job.state === "sending" && number === job.attempts ? "under way" : "unknown: its gateway stopped";
  return `${status ? `${status} ` : ""}${RESULTS[result] ?? result}`;
}

/**
 * Gives the part, or why it is not kept.
 * @param {Job} job
 * @param {"request" | "response"} part
 * @param {number} max_body_bytes
 */
export function fetchPart({ id, caller }, part, max_body_bytes) {
  return api("GET", ["jobs", id, part], { caller, max_body_bytes }).catch((error) => {
    return error instanceof Refused && error.status === 409 ? sentence(error.message) : Promise.reject(error);
  });
}

/** @type {import("./page.js").Page} */
export function jobPage({ query: { id = "", caller } }) {
  const job = current.get([id, caller], 900, () => api("GET", ["jobs", id], { caller }));
  if (!job) return [current.notice()];
  const none = "No answer of the provider's is kept.";
  const [request, response] =
    messages.get(job.version, Infinity, () =>
      Promise.all([fetchPart(job, "request", MAX_BODY_BYTES), job.status ? fetchPart(job, "response", MAX_BODY_BYTES) : none]),
    ) ?? [];

  /** @param {string} time */
  const when = (time) => `${clock(time)} (${ago(secondsSince(time))})`;
  /** @type {Record<string, import("./dom.js").Child>} */
  const facts = {
    Provider: el("a", { href: link(["jobs"], { provider: job.provider }) }, job.provider),
    Caller: job.caller,
    Route: job.route,
    Stored: when(job.created_at),
    "Last change": when(job.updated_at),
    "Not before": job.not_before && clock(job.not_before),
    "Replaced by": job.replaced_by && el("a", { href: linkTo({ ...job, id: job.replaced_by }) }, job.replaced_by),
  };
  return [
    el("header.heading", {}, el("h1", {}, job.id), jobPill(job), el("div.actions", {}, buttonsFor([job]))),
    current.notice(),
    messages.notice(),
    el(
      "div.columns",
      {},
      el(
        "section.card",
        { "aria-label": "Job" },
        job.reason && el("p.why", {}, withCode(sentence(job.reason))),
        pairs("dl.facts", facts),
        job.warning && el("p.muted", {}, withCode(sentence(job.warning))),
      ),
      attempts(job),
      request && message("Request", request, typeof request === "string" ? "" : `${request.method} ${request.path}`),
      response && message("Answer", response, typeof response === "string" ? "" : String(response.status)),
    ),
  ];
}

/** @param {Job} job */
function attempts(job) {
  const rows = job.history.map((attempt) => {
    const cells = [
      String(attempt.number),
      clock(attempt.sent_at),
      result(job, attempt),
      attempt.took_ms === null ? "" : duration(attempt.took_ms / 1000),
    ];
    return el(
      "tr",
      {},
      cells.map((text) => el("td", {}, text)),
    );
  });
  const unlisted = job.attempts - rows.length;
  return el(
    "section.card",
    { "aria-label": "Attempts" },
    el("header", {}, el("h2", {}, job.attempts > 0 ? count(job.attempts, "attempt") : "Not sent yet")),
    rows.length > 0 &&
      el(
        "table.attempts",
        {},
        el(
          "thead",
          {},
          el(
            "tr",
            {},
            ["#", "Sent", "Result", "Took"].map((text) => el("th", {}, text)),
          ),
        ),
        el("tbody", {}, rows),
      ),
    unlisted > 0 &&
      el("p.muted", {}, `${number(unlisted)} not listed. The first 5 and the last 15 since the job was stored are kept.`),
  );
}

/**
 * @param {string} title
 * @param {Message | string} message
 * @param {string} firstLine
 */
function message(title, message, firstLine) {
  const content =
    typeof message === "string"
      ? [el("p.muted", {}, withCode(message))]
      : [
          el("p.line", {}, firstLine),
          message.body && el("pre", { tabindex: 0 }, message.body),
          message.body_note && el("p.muted", {}, `The body has ${count(message.body_bytes, "byte")}. ${message.body_note}`),
          pairs("dl.facts.line", message.headers),
        ];
  return el("section.card", { "aria-label": title, "data-key": title }, el("header", {}, el("h2", {}, title)), content);
}

/**
 * @param {string} tag
 * @param {Record<string, import("./dom.js").Child>} all
 */
function pairs(tag, all) {
  return el(
    tag,
    {},
    Object.entries(all).flatMap(([name, value]) => (value ? [el("dt", {}, name), el("dd", {}, value)] : [])),
  );
}
