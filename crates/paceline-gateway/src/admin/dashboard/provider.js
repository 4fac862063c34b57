// One provider's card. The types are those of /v1/status in /openapi.json.

import { el, shortList } from "./dom.js";
import { ago, duration, number, rates, withCode } from "./format.js";
import { plot } from "./plot.js";

/**
 * @typedef {{limit_per_s: number | null, accepted_per_s: number, refused_per_s: number, failed_per_s: number,
 *   wait_s: number, lane_wait_s: Record<string, number>}} Traffic
 * @typedef {{ago_s: number, span_s: number, traffic: Traffic, queue: Record<string, number>}} Sample
 * @typedef {{limit: string, used: number, capacity: number, reset_s: number | null}} Limit
 * @typedef {{name: string, limit: number | null, remaining: number | null, reset_s: number | null}} Quota
 * @typedef {{account: string, scope: string, in_flight: number, concurrency: number | null,
 *   paused_s: number | null, limits: Limit[], quotas: Quota[], learned_rate_per_s: number | null,
 *   learned_concurrency: number | null}} Scope
 * @typedef {{ago_s: number, status: number, account: string, caller: string | null, lane: string,
 *   explanation: string}} Refusal
 * @typedef {{key: string, resting_s: number | null, problem: string | null}} Key
 * @typedef {{mode: string, share: number, problem: string | null}} Fleet
 * @typedef {{since: string, reason: string, hosts: number | null, endpoints: number | null}} Down
 * @typedef {{paused: boolean, down: Down | null, fleet: Fleet | null,
 *   queue: Record<string, number>, in_flight: number, keys: Key[],
 *   waiting_for: {what: string, calls: number}[], scope_count: number, scopes: Scope[], traffic: Traffic,
 *   findings: {code: string, summary: string, advice: string}[], refusals: Refusal[],
 *   samples: Sample[]}} Provider
 * @typedef {import("./plot.js").Series} Series
 * @typedef {{name: string, detail: string, share: number | null, scarce?: boolean}} Meter
 */

const LANES = ["urgent", "normal", "bulk"];

/**
 * @param {string} name
 * @param {Provider} provider
 */
export function providerCard(name, provider) {
  const [tone, state, sentence] = condition(provider);
  const [action, label] = provider.paused ? ["resume", "Resume"] : ["pause", "Pause"];
  const findings = provider.findings.map(({ code, summary, advice }) =>
    el("li", { "data-code": code }, el("strong", {}, withCode(summary)), " ", el("span", {}, withCode(advice))),
  );
  return el(
    "section.card",
    { "data-key": name, "aria-label": name },
    el(
      "header",
      {},
      el("h2", {}, name),
      el(`span.pill.${tone}`, {}, state),
      el("p.condition", {}, withCode(sentence)),
      el("button", { "data-action": action, "data-provider": name, "aria-label": `${label} ${name}` }, label),
    ),
    findings.length > 0 && el("ul.findings", { "aria-label": "Findings" }, findings),
    el("div.plots", {}, throughput(provider), queue(provider), wait(provider)),
    el("div.columns", {}, limits(provider), refusals(provider.refusals)),
  );
}

/**
 * @param {Provider} provider
 * @returns {[string, string, string]}
 */
function condition({ paused, down, fleet, waiting_for: [holding], scopes, traffic, in_flight }) {
  const sentence = holding
    ? `${number(holding.calls)} ${holding.calls === 1 ? "call waits" : "calls wait"} for ${holding.what}.`
    : "Nothing waits.";
  if (paused) return ["warn", "Paused", holding ? sentence : "Calls are held until you resume."];
  if (down) {
    const length = duration(Math.max(0, Date.now() - Date.parse(down.since)) / 1000);
    const count = down.endpoints ?? down.hosts;
    const whose = count ? `${number(count)} of its ${down.endpoints ? "endpoints" : "hosts"}: down` : "Down";
    return ["bad", "Down", `${whose} for ${length}, since ${down.reason}. Jobs wait until it answers.`];
  }
  if (fleet?.mode === "holding") {
    return ["bad", "Holding", `This gateway ${fleet.problem ?? "has not joined the others"}. ${sentence}`];
  }
  if (fleet && (fleet.mode === "fallback" || fleet.share < 1)) {
    const cause = fleet.mode === "fallback" ? "This gateway is cut off" : "Some gateways are cut off";
    return ["warn", "On a share", `${cause}, so ${Math.round(100 * fleet.share)}% of each limit is used. ${sentence}`];
  }
  const pause = Math.max(0, ...scopes.map((scope) => scope.paused_s ?? 0));
  if (pause > 0) return ["bad", "Backing off", `${sentence} The pause ends in ${duration(pause)}.`];
  if (holding) return ["good", "Pacing", sentence];
  const busy = in_flight + traffic.accepted_per_s + traffic.failed_per_s + traffic.refused_per_s > 0;
  return busy ? ["good", "Flowing", sentence] : ["plain", "Idle", sentence];
}

/** @param {Provider} provider */
function throughput({ traffic, samples }) {
  const limit = traffic.limit_per_s;
  const { factor, write } = rates(limit ?? 1);
  /** @type {(name: string, tone: string, key: Exclude<keyof Traffic, "lane_wait_s">) => Series} */
  const one = (name, tone, key) => ({
    name,
    tone,
    now: write(traffic[key] ?? 0),
    value: (sample) => (sample.traffic[key] ?? traffic[key] ?? 0) * factor,
    kind: key === "limit_per_s" ? "rule" : "area",
  });
  return plot({
    title: "Throughput",
    figure: write(traffic.accepted_per_s),
    note: limit ? `${Math.round((100 * traffic.accepted_per_s) / limit)}% of the limit` : "no rate limit known",
    samples,
    series: [
      // Its value is the headline.
      { ...one("accepted", "good", "accepted_per_s"), now: "" },
      one("refused", "bad", "refused_per_s"),
      one("failed", "warn", "failed_per_s"),
    ].concat(limit ? [one("limit", "limit", "limit_per_s")] : []),
    least: 1,
  });
}

/** @param {Provider} provider */
function queue({ queue: depths, in_flight, samples }) {
  return plot({
    title: "Queue",
    figure: number(Object.values(depths).reduce((sum, calls) => sum + calls, 0)),
    note: `waiting, and ${number(in_flight)} in flight`,
    samples,
    series: lanes(depths).map((lane) => ({
      ...lane,
      kind: "area",
      now: number(depths[lane.name] ?? 0),
      value: (sample) => sample.queue[lane.name] ?? 0,
    })),
    least: 4,
  });
}

/** @param {Provider} provider */
function wait({ queue: depths, traffic, samples }) {
  /** @type {(traffic: Traffic, lane: string) => number} */
  const of = ({ lane_wait_s }, lane) => lane_wait_s[lane] ?? NaN;
  return plot({
    title: "Wait",
    figure: duration(traffic.wait_s),
    note: "on average",
    samples,
    series: lanes(depths).map((lane) => ({
      ...lane,
      kind: "line",
      now: of(traffic, lane.name) >= 0 ? duration(of(traffic, lane.name)) : "–",
      value: (sample) => of(sample.traffic, lane.name),
    })),
    least: 0.1,
    write: duration,
  });
}

/**
 * The built-in lanes come first, so that they have the same colours everywhere.
 * @param {Record<string, number>} depths
 */
function lanes(depths) {
  return [...new Set([...LANES, ...Object.keys(depths)])].map((name, index) => ({ name, tone: `lane-${index % 6}` }));
}

/** @param {Provider} provider */
function limits({ scopes, scope_count, keys }) {
  const rows = scopes.flatMap((scope) => {
    const where = [scope.account !== "default" && scope.account, scope.scope !== "the account" && scope.scope];
    return meters(scope).map((meter) => ({ ...meter, where: where.filter(Boolean).join(" · ") }));
  });
  // A few rows keep their places; of many, the fullest come first.
  if (rows.length > 5) rows.sort((a, b) => (b.share ?? 1) - (a.share ?? 1));
  const items = rows.map(({ name, where, detail, share, scarce }) =>
    el(
      "li",
      {},
      el("span.name", {}, name, " ", el("span.muted", {}, where)),
      el("span.muted", {}, detail),
      share !== null &&
        el(`progress.bar.${scarce && share >= 0.9 ? "warn" : "good"}`, { value: share.toFixed(3), "aria-label": `${name} used` }),
    ),
  );
  const resting = keys.flatMap(({ key, resting_s, problem }) =>
    resting_s ? [el("p.problem", {}, `The key ${key} rests for ${duration(resting_s)}: ${problem ?? "it does not work"}`)] : [],
  );
  return el(
    "div.limits",
    {},
    el("h3", {}, "Limits and quotas"),
    resting,
    items.length > 0 ? shortList("ul.meters", items, 5) : el("p.muted", {}, "None has been used or stated yet."),
    scope_count > scopes.length &&
      el("p.muted", {}, `These are the ${scopes.length} accounts and routes used last, of ${number(scope_count)}.`),
  );
}

/**
 * @param {Scope} scope
 * @returns {Meter[]}
 */
function meters(scope) {
  /** @param {number | null} seconds */
  const reset = (seconds) => (seconds ? ` · resets in ${duration(seconds)}` : "");
  const { in_flight, learned_rate_per_s: learned } = scope;
  const caps = Object.entries({ Concurrency: scope.concurrency, "Learned concurrency": scope.learned_concurrency });
  return [
    ...scope.limits.map(({ limit, used, capacity, reset_s }) => ({
      name: limit,
      detail: `${number(used)} of ${number(capacity)} used${reset(reset_s)}`,
      share: used / capacity,
      scarce: reset_s !== null,
    })),
    ...scope.quotas.map(({ name, limit, remaining, reset_s }) => ({
      name: `Provider’s quota “${name}”`,
      detail: `${spent(limit, remaining)}${reset(reset_s)}`,
      share: limit && remaining !== null ? 1 - remaining / limit : null,
      scarce: (reset_s ?? 0) > 60,
    })),
    ...caps.flatMap(([name, cap]) => (cap ? [{ name, detail: `${in_flight} of ${cap} in flight`, share: in_flight / cap }] : [])),
    ...(learned ? [{ name: "Learned rate", detail: rates(learned).write(learned), share: null }] : []),
  ];
}

/**
 * A provider may state either number without the other.
 * @param {number | null} limit
 * @param {number | null} remaining
 */
function spent(limit, remaining) {
  if (limit === null) return remaining === null ? "no figures stated" : `${number(remaining)} left`;
  return remaining === null ? `${number(limit)} in all` : `${number(Math.max(0, limit - remaining))} of ${number(limit)} used`;
}

/** @param {Refusal[]} all */
function refusals(all) {
  const items = all.map(({ ago_s, status, account, caller, lane, explanation }) => {
    const facts = [ago(ago_s), `${lane} lane`, account !== "default" && `account ${account}`, caller && `from ${caller}`];
    return el(
      "li",
      {},
      el("span.pill.bad", {}, String(status)),
      el("span.text", {}, withCode(explanation), " ", el("span.muted", {}, facts.filter(Boolean).join(" · "))),
    );
  });
  return el(
    "div.refusals",
    {},
    el("h3", {}, "Last refusals"),
    items.length > 0 ? shortList("ul.events", items, 3) : el("p.muted", {}, "None since the gateway started."),
  );
}
