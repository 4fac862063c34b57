// Retrying, resolving and cancelling jobs. Each applies to the jobs as they were seen, or not at all.

import { api, describe } from "./api.js";
import { act, ask, isRefusal, tell, whatFailed } from "./dialog.js";
import { button } from "./dom.js";
import { count, number, sentence } from "./format.js";

/** @typedef {import("./api.js").Job} Job */
/** @typedef {import("./api.js").Matching} Matching */
/** @typedef {"resolve" | "retry" | "cancel"} Action */

/** @type {Record<Action, {label: string, states: string[], done: string}>} */
const ACTIONS = {
  resolve: { label: "Resolve", states: ["review"], done: "resolved" },
  retry: { label: "Retry", states: ["review", "stopped", "cancelled"], done: "put back in line" },
  cancel: { label: "Cancel", states: ["review", "waiting"], done: "cancelled" },
};
const NAMES = /** @type {Action[]} */ (Object.keys(ACTIONS));

/**
 * @param {Job[]} jobs As they are on the page, the newest first.
 * @param {() => void} then
 */
export function buttonsFor(jobs, then = () => {}) {
  return NAMES.map((action) => {
    const allows = (/** @type {Job} */ job) => (action === "retry" ? job.can_retry : ACTIONS[action].states.includes(job.state));
    const press = jobs.length > 0 && jobs.every(allows) && (() => act(() => changeEach(action, jobs, then)));
    return button(ACTIONS[action].label, press);
  });
}

/**
 * @param {Record<string, string | undefined>} filter
 * @param {() => void} then
 */
export function buttonsForAll(filter, then) {
  return NAMES.map((action) => {
    const press = ACTIONS[action].states.includes(filter.state ?? "") && (() => act(() => changeAll(action, filter, then)));
    return button(ACTIONS[action].label, press);
  });
}

/**
 * @param {Action} action
 * @param {Job[]} jobs
 * @param {() => void} then
 */
async function changeEach(action, jobs, then) {
  const matching = {
    jobs: jobs.length,
    in_doubt: jobs.filter((job) => job.in_doubt).length,
    with_credentials: jobs.filter((job) => job.warning).length,
  };
  const choice = await askAbout(action, matching, (jobs.length === 1 && jobs[0]?.id) || count(jobs.length, "job"));
  if (!choice) return;
  const tally = { changed: 0, reason: "", failure: "" };
  // Ordered jobs are retried from the first. They are cancelled from the last, so that none starts.
  for (const { id, caller, version } of action === "retry" ? jobs.toReversed() : jobs) {
    try {
      await api("POST", ["jobs", id, action], { caller, version, ...choice });
      tally.changed += 1;
    } catch (error) {
      if (isRefusal(error)) {
        tally.reason ||= `${id}: ${describe(error)}`;
        continue;
      }
      tally.failure = `${id}: ${whatFailed(error)}`;
      break;
    }
  }
  report(action, jobs.length, tally);
  then();
}

/**
 * @param {Action} action
 * @param {Record<string, string | undefined>} filter
 * @param {() => void} then
 */
async function changeAll(action, filter, then) {
  /** @type {import("./api.js").JobPage | undefined} */
  const page = await api("GET", ["jobs"], { ...filter, limit: 1, count: true }).catch((error) =>
    tell("warn", sentence(describe(error))),
  );
  if (!page) return;
  const { matching } = page;
  if (matching.jobs === 0) return tell("plain", "No job matches any more.");
  // Only a job in review still has its caller's credentials.
  const lost = action === "retry" && filter.state !== "review" ? matching.with_credentials : 0;
  if (lost === matching.jobs) return tell("warn", "None can be retried: their caller's credentials were erased when they ended.");
  const subject =
    lost > 0
      ? `${count(matching.jobs - lost, "job")}, without the ${number(lost)} whose credentials were erased`
      : `all ${count(matching.jobs, "job")} that match`;
  const choice = await askAbout(action, { ...matching, jobs: matching.jobs - lost }, subject);
  if (!choice) return;
  const tally = { changed: 0, reason: "", failure: "" };
  let before = null;
  try {
    do {
      tell("plain", `${number(tally.changed)} of ${number(matching.jobs)} so far. Keep this page open.`);
      const part = await api("POST", ["jobs", action], { ...filter, ...choice, unchanged_since: matching.as_of, before });
      tally.changed += part.changed;
      tally.reason ||= part.reason ? `Of the first: ${part.reason}` : "";
      before = part.next;
    } while (before !== null);
  } catch (error) {
    tally.failure = whatFailed(error);
  }
  report(action, matching.jobs, tally);
  then();
}

/**
 * Gives the parameters of what was chosen, or nothing if the operator has gone back.
 * @param {Action} action
 * @param {Matching} matching
 * @param {string} subject
 */
async function askAbout(action, { jobs, in_doubt, with_credentials }, subject) {
  /** @param {number} amount */
  const some = (amount) => (jobs === 1 ? "It" : amount >= jobs ? "They" : `${number(amount)} of them`);
  const title = `${ACTIONS[action].label} ${subject}?`;
  const erasure =
    with_credentials > 0 &&
    `This cannot be undone. ${some(with_credentials)} will lose the caller's credentials, and can never be retried.`;
  const doubt = in_doubt > 0 && `${some(in_doubt)} may already have happened at the provider`;
  if (action === "retry") {
    const warnings = [doubt && `This cannot be undone. ${doubt}, and would then happen twice.`];
    return (
      (await ask(title, { warnings, text: `${some(jobs)} will be sent again.` }, [
        `Send ${jobs === 1 ? "it" : number(jobs)} again`,
      ])) && {}
    );
  }
  if (action === "cancel") {
    const warnings = [erasure, doubt && `${doubt}. Cancelling does not undo that.`];
    return (
      (await ask(title, { warnings, text: "Nothing more will be sent." }, [
        `Cancel ${jobs === 1 ? "the job" : count(jobs, "job")}`,
      ])) && {}
    );
  }
  const [no, yes] = ["It did not happen", "It happened"];
  const warnings = [erasure || `“${yes}” cannot be undone: a job that is done is never sent again.`];
  const text = "Check at the provider first. Nothing is sent, and the request stays on record. To send it again, use Retry.";
  const answer = await ask(title, { warnings, text }, [no, yes]);
  return answer && { as: answer === yes ? "done" : "stopped" };
}

/**
 * @param {Action} action
 * @param {number} confirmed
 * @param {{changed: number, reason: string, failure: string}} tally
 */
function report(action, confirmed, { changed, reason, failure }) {
  const done = `${count(changed, "job")} ${ACTIONS[action].done}.`;
  if (failure) return tell("warn", changed > 0 ? `${done} ${failure}` : failure);
  if (changed >= confirmed) return tell("good", done);
  const why = reason ? `${reason}.` : "They have changed since you saw them.";
  tell("warn", `${done} ${number(confirmed - changed)} left alone. ${why}`);
}
