// A provider's accounts: which are held, what each has left, and which were refused.

import { api } from "./api.js";
import { button, el, searchField, shortList } from "./dom.js";
import { ago, count, duration, number, withCode } from "./format.js";
import { Fetched, redraw } from "./page.js";

/** @typedef {import("./api.js").Provider} Provider */
/** @typedef {import("./api.js").Scope} Scope */

const MAX_METERS = 60;

/** It stays out of the address, since an account that is shown as a hash can be found by its key. */
let search = { provider: "", text: "" };
/** @type {Fetched<{accounts: number, scopes: Scope[]}>} */
const found = new Fetched();

/** @param {string} account */
function isNamed(account) {
  return !["default", "all accounts"].includes(account);
}

/**
 * @param {string} name
 * @param {Provider} provider
 * @param {(account: string) => void} reset
 */
export function accounts(name, { holds, failing_accounts, keys, scopes, scope_count }, reset) {
  const text = search.provider === name ? search.text : "";
  const matches = text ? found.get(search, 2000, () => api("GET", ["providers", name, "accounts"], { search: text })) : undefined;
  /** @param {string} text */
  const find = (text) => {
    search = { provider: name, text };
    redraw();
  };
  /** @type {(account: string) => import("./dom.js").Leaf} */
  const resetButton = (account) =>
    isNamed(account) && button("Reset", () => reset(account), { "aria-label": `Reset ${account}` });
  /** @type {(kind: string, account: string, what: string, left: number) => Element} */
  const held = (kind, account, what, left) =>
    el(
      "li",
      { "data-key": `${account} ${what}` },
      el("span.pill.warn", {}, kind),
      el(
        "span.text",
        {},
        isNamed(account) && el("b", {}, `${account} `),
        (what !== "the account" || !isNamed(account)) && what,
        el("span.muted", {}, `ends in ${duration(Math.ceil(left))}`),
      ),
      kind === "paused" && resetButton(account),
    );
  const shown = text ? (matches?.scopes ?? []) : scopes;
  const holding = text
    ? shown.flatMap(({ account, scope, paused_s }) => (paused_s ? [held("paused", account, scope, paused_s)] : []))
    : holds.list.map(({ kind, account, what, ends_in_s }) => held(kind, account, what, ends_in_s));
  const failing = failing_accounts
    .filter(({ account }) => isNamed(account) && (!text || shown.some((scope) => scope.account === account)))
    .map(({ account, failures, cause }) =>
      el(
        "li",
        {},
        el("span.pill.bad", {}, "failing"),
        el("span.text", {}, el("b", {}, `${account} `), cause, el("span.muted", {}, `${number(failures)} times in a row`)),
      ),
    );
  const lessons = shown.flatMap(({ account, lessons }) =>
    lessons.map(({ what, evidence }) =>
      el("li", {}, el("span.text", {}, isNamed(account) && el("b", {}, `${account} `), what, el("span.muted", {}, evidence))),
    ),
  );
  const rows = shown.flatMap(meters);
  const bare = [...new Set(shown.map((it) => it.account))].filter(
    (account) => !shown.some((it) => it.account === account && meters(it).length > 0),
  );
  // A few rows keep their places; of many, the fullest come first.
  if (rows.length > 6) rows.sort((a, b) => b.share - a.share);
  const isPartial = text ? shown.length >= 200 : scope_count > scopes.length || holds.count > holds.list.length;
  return el(
    "section.card",
    { "aria-label": "Limits" },
    el(
      "header",
      {},
      el("h2", {}, holds.accounts > 1 ? `Limits of ${count(holds.accounts, "account")}` : "Limits"),
      (holds.accounts > 1 || text) &&
        searchField({ name: "account", value: text, placeholder: "Find an account", "aria-label": "Find an account" }, find),
    ),
    text &&
      (found.notice() ||
        el(
          "p.muted",
          {},
          `${count(matches?.accounts ?? 0, "account")} found. One that is idle and has spent nothing is not listed.`,
        )),
    keys.map(
      ({ key, resting_s, problem }) =>
        resting_s !== null && el("p.notice.warn", {}, `The key ${key} rests for ${duration(resting_s)}: ${problem}`),
    ),
    failing.length + holding.length > 0 && el("div.holds", {}, shortList("ul.events", [...failing, ...holding], 5)),
    el(
      "div.limits",
      {},
      shortList(
        "ul.meters",
        rows.slice(0, MAX_METERS).map((row) => row.item),
        6,
      ),
    ),
    text &&
      bare.length > 0 &&
      el("p.muted", {}, `No limit is known for ${bare.slice(0, 20).join(", ")}${bare.length > 20 ? " and others" : ""}.`),
    rows.length === 0 && !text && el("p.muted", {}, "No limit has been used or stated yet."),
    lessons.length > 0 && el("div.lessons", {}, el("h3", {}, "Learned"), shortList("ul.events", lessons.slice(0, MAX_METERS), 3)),
    (isPartial || rows.length > MAX_METERS) && el("p.muted", {}, "Not all are shown. Find any other by its name."),
  );
}

/** @param {Scope} scope */
function meters({ account, scope, limits, quotas, concurrency, in_flight }) {
  const where = [isNamed(account) && account, scope !== "the account" && scope].filter(Boolean).join(" · ");
  /** @type {(name: string, detail: string, share: number | null, reset?: number | null) => {share: number, item: Element}} */
  const meter = (name, detail, share, reset) => ({
    share: share ?? 0,
    item: el(
      "li",
      {},
      el("span.name", {}, name, " ", el("span.muted", {}, where)),
      el("span.muted", {}, detail, reset ? ` · resets in ${duration(reset)}` : ""),
      share !== null && el("progress", { value: share.toFixed(3), "aria-label": `${name} used` }),
    ),
  });
  return [
    ...limits.map(({ limit, used, reserved, capacity, reset_s }) => {
      const detail = `${number(used)} of ${number(capacity)} used${reserved ? `, ${number(reserved)} reserved` : ""}`;
      return meter(limit, detail, used / capacity, reset_s);
    }),
    ...quotas.map(({ name, limit, remaining, reset_s }) => {
      // A provider may state either number without the other.
      const detail =
        remaining === null ? "remainder not known" : `${number(remaining)}${limit ? ` of ${number(limit)}` : ""} left`;
      return meter(`Quota “${name}”`, detail, limit && remaining !== null ? 1 - remaining / limit : null, reset_s);
    }),
    ...(concurrency ? [meter("Concurrency", `${in_flight} of ${concurrency} in flight`, in_flight / concurrency)] : []),
  ];
}

/** @param {Provider} provider */
export function refusals({ refusals, refused_accounts }) {
  const items = refusals.map(({ ago_s, status, account, caller, explanation }) => {
    const facts = [ago(ago_s), isNamed(account) && `account ${account}`, caller && `from ${caller}`].filter(Boolean);
    return el(
      "li",
      {},
      el("span.pill.bad", {}, String(status)),
      el("span.text", {}, withCode(explanation), el("span.muted", {}, facts.join(" · "))),
    );
  });
  const most = refused_accounts
    .filter((it) => isNamed(it.account))
    .map((it) => el("li.tag.plain", {}, `${it.account} × ${number(it.refused)}`));
  return el(
    "section.card",
    { "aria-label": "Refusals" },
    el("header", {}, el("h2", {}, "Refusals")),
    most.length > 0 && el("div.refused", {}, el("h3", {}, "Most refused in the last 30 to 60 minutes"), el("ul.notes", {}, most)),
    el("div", {}, items.length > 0 ? shortList("ul.events", items, 4) : el("p.muted", {}, "None since the gateway started.")),
  );
}
