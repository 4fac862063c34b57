// Asks for the overview each second, says whether the gateway answers, and draws the page that the address names.

import { Refused, api, describe } from "./api.js";
import { byId, el, show } from "./dom.js";
import { clock, number, setClock } from "./format.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { overviewPage, title } from "./overview.js";
import { address, link } from "./page.js";
import { providerPage } from "./provider.js";
import { askForToken, onToken } from "./token.js";
import { usagePage } from "./usage.js";

const EVERY_MS = 1000;
/** The title of a hidden tab still tells of trouble. */
const WHILE_HIDDEN_MS = 10_000;
/** After this long without an answer, the figures are no longer called live. */
const LATE_MS = 2000;

/** @type {Record<string, import("./page.js").Page>} */
const PAGES = { providers: providerPage, jobs: jobsPage, job: jobPage, usage: usagePage };

/** @type {import("./api.js").Overview | undefined} */
let overview;
let silence = "";
/** Counts refreshes, so that a slow answer cannot replace a newer one. */
let latest = 0;
/** @type {ReturnType<typeof setTimeout> | undefined} */
let timer;
let shownPath = "";

document.addEventListener("visibilitychange", refresh);
addEventListener("changed", refresh);
addEventListener("hashchange", draw);
addEventListener("redraw", draw);
onToken(refresh);
refresh();

async function refresh() {
  clearTimeout(timer);
  const mine = ++latest;
  /** @param {string} cause */
  const goSilent = (cause) => {
    if (mine !== latest) return;
    silence = cause;
    draw();
  };
  const late = setTimeout(goSilent, LATE_MS, "the gateway does not answer");
  try {
    /** @type {import("./api.js").Overview} */
    const answer = await api("GET", ["overview"], {}, 10_000);
    if (mine !== latest) return;
    [overview, silence] = [answer, ""];
    setClock(answer.now);
    askForToken(false);
    draw();
  } catch (error) {
    if (mine === latest && error instanceof Refused && error.status === 401) {
      [overview, silence] = [undefined, ""];
      draw();
      return askForToken(true);
    }
    goSilent(describe(error));
  } finally {
    clearTimeout(late);
  }
  if (mine === latest) timer = setTimeout(refresh, document.hidden ? WHILE_HIDDEN_MS : EVERY_MS);
}

function draw() {
  const trouble = silence ? "Not live" : overview?.stopping ? "Stopping" : "";
  document.title = [trouble || (overview && title(overview)), "Paceline"].filter(Boolean).join(" · ");
  if (document.hidden) return;

  const [place, focused] = [address(), document.activeElement];
  const [name = ""] = place.path;
  const page = (Object.hasOwn(PAGES, name) && PAGES[name]) || overviewPage;
  const path = link(place.path);
  document.body.classList.toggle("stale", silence !== "");
  show(byId("connection"), [(trouble || overview) && el(`span.pill.${trouble ? "bad" : "good"}`, {}, trouble || "Live")]);
  show(byId("tabs"), overview ? tabs(name, overview) : []);
  show(byId("page"), [banner(), overview && el("div.view", { "data-key": path }, ...page(place, overview))]);

  if (path !== shownPath) scrollTo(0, 0);
  shownPath = path;
  // A row that moves is taken out and put back, which drops its focus. One that has gone leaves it to the page.
  if (focused instanceof HTMLElement && focused !== document.body && document.activeElement === document.body) {
    (focused.isConnected ? focused : byId("page")).focus({ preventScroll: true });
  }
}

function banner() {
  if (silence) {
    const age = overview ? ` These figures are from ${clock(overview.now)}.` : "";
    return el("p.banner.notice.bad", { role: "alert" }, `Not live: ${silence}.${age}`);
  }
  return overview?.stopping && el("p.banner.notice.bad", { role: "alert" }, "The gateway is stopping, and takes no new calls.");
}

/**
 * @param {string} current
 * @param {import("./api.js").Overview} overview
 */
function tabs(current, { providers, jobs }) {
  const inReview = (jobs ?? []).reduce((sum, count) => sum + (count.state === "review" ? count.jobs : 0), 0);
  /** @type {[string, string, string[], number][]} */
  const all = [
    ["Providers", "#/", ["", "providers"], providers.filter((it) => it.needs_attention).length],
    ["Jobs", link(["jobs"], { state: inReview ? "review" : null }), ["jobs", "job"], inReview],
    ["Usage", link(["usage"]), ["usage"], 0],
  ];
  return all.map(([text, href, pages, trouble]) => {
    const attributes = { href, "data-key": text, "aria-current": pages.includes(current) && "page" };
    return el("a", attributes, text, trouble > 0 && el("span.pill.warn", {}, number(trouble)));
  });
}
