// Asks the admin API each second while the page is visible, and carries out its buttons.

import { ask, byId, el, show } from "./dom.js";
import { actOnJobs, jobsCard } from "./jobs.js";
import { providerCard } from "./provider.js";
import { askForToken, onToken, tokenHeaders } from "./token.js";

/**
 * @typedef {object} Status
 * @property {Record<string, import("./provider.js").Provider>} providers
 * @property {import("./jobs.js").Count[] | null} jobs
 */

const EVERY_MS = 1000;
const TIMEOUT_MS = 10_000;

class Unauthorized extends Error {}

/** Counts refreshes, so that a slow answer cannot replace a newer one. */
let latest = 0;
/** @type {ReturnType<typeof setTimeout> | undefined} */
let timer;

document.addEventListener("visibilitychange", refresh);
document.addEventListener("click", async ({ target }) => {
  const button = target instanceof Element ? target.closest("button[data-action]") : null;
  if (!(button instanceof HTMLElement)) return;
  try {
    await act({ ...button.dataset });
  } catch (error) {
    await ask("That did not work", describe(error));
  }
  await refresh();
});
onToken(refresh);
refresh();

async function refresh() {
  clearTimeout(timer);
  if (document.hidden) return;
  const mine = ++latest;
  try {
    /** @type {Status} */
    const { providers, jobs } = await api("GET", "v1/status?samples=true");
    const jobCards = jobs
      ? await jobsCard(jobs, (path) => api("GET", path)).catch((error) => [noJobs(describe(error))])
      : [noJobs("the job store cannot be read; the gateway's log says why")];
    if (mine !== latest) return;
    show(byId("providers"), Object.entries(providers).map(([name, provider]) => providerCard(name, provider)));
    show(byId("jobs"), jobCards);
    askForToken(false);
    connected("");
  } catch (error) {
    if (mine !== latest) return;
    if (error instanceof Unauthorized) {
      for (const id of ["providers", "jobs", "connection"]) show(byId(id), []);
      askForToken(true);
      return;
    }
    connected(describe(error));
  }
  timer = setTimeout(refresh, EVERY_MS);
}

/** @param {string} cause */
function noJobs(cause) {
  return el("p.problem", {}, `Jobs are not shown: ${cause}.`);
}

/** @param {string} trouble */
function connected(trouble) {
  document.body.classList.toggle("stale", trouble !== "");
  show(byId("connection"), [
    trouble ? el("span.problem", {}, `Not live: ${trouble}`) : el("span.pill.good", {}, "Live"),
  ]);
}

/** @param {DOMStringMap} data The pressed button's. */
async function act(data) {
  const { action, provider = "" } = data;
  if (action === "pause" || action === "resume") {
    await api("POST", `v1/providers/${encodeURIComponent(provider)}/${action}`);
  } else {
    await actOnJobs(data, (path) => api("POST", path));
  }
}

/**
 * @param {string} method
 * @param {string} path
 */
async function api(method, path) {
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(path, { method, headers: tokenHeaders(), signal }).catch(() => {
    throw new Error("the gateway does not answer; check that it is running");
  });
  if (response.ok) return response.json();
  if (response.status === 401) throw new Unauthorized("the admin token has changed");
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail ?? `the gateway answered ${response.status}`);
}

/** @param {unknown} error */
function describe(error) {
  return error instanceof Error ? error.message : String(error);
}
