// Who did it? Usage by provider, caller, tenant, account and model.

import { api } from "./api.js";
import { el } from "./dom.js";
import { clock, duration, number } from "./format.js";
import { Fetched, chips, field, linkWith } from "./page.js";

/**
 * @typedef {{since: string, covers: string, columns: string[], row_count: number,
 *   rows: Record<string, string | number | null>[]}} Report
 */

const LABELS = ["provider", "caller", "tenant", "account", "model", "lane"];
const SINCE = { "1h": "Hour", "24h": "Day", "7d": "7 days", "30d": "30 days" };

/** @type {Fetched<Report>} */
const usage = new Fetched();

/** @type {import("./page.js").Page} */
export function usagePage({ query }) {
  const since = query.since ?? "24h";
  return [
    el(
      "header.heading",
      {},
      el("h1", {}, "Usage"),
      chips(
        "Range",
        Object.entries(SINCE).map(([value, text]) => [text, linkWith({ since: value }), value === since]),
      ),
    ),
    usageCard(query, { since }),
  ];
}

/**
 * @param {Record<string, string>} query
 * @param {{provider?: string, since: string}} scope
 */
export function usageCard(query, scope) {
  const labels = LABELS.slice(scope.provider ? 1 : 0);
  const by = (query.by ?? labels.slice(0, -3).join()).split(",").filter((label) => labels.includes(label));
  const wanted = { ...scope, by: by.join(), search: query.search, sort: query.sort ?? "calls", limit: scope.provider ? 10 : 100 };
  const report = usage.get(wanted, 5000, () => api("GET", ["usage"], wanted));
  /** @param {string} label */
  const toggled = (label) => linkWith({ by: labels.filter((it) => by.includes(it) !== (it === label)).join() });
  return el(
    "section.card",
    { "aria-label": "Usage" },
    el(
      "header",
      {},
      el("h2", {}, "Usage by"),
      chips(
        "Add up by",
        labels.map((label) => [label, toggled(label), by.includes(label)]),
      ),
      field("search", { placeholder: "Find a name", "aria-label": "Find in usage" }),
    ),
    usage.notice(),
    report && table(report, wanted.sort),
  );
}

/**
 * @param {Report} report
 * @param {string} sort
 */
function table({ since, covers, columns, rows, row_count }, sort) {
  const isLabel = (/** @type {string} */ column) => LABELS.includes(column);
  const place = (/** @type {string} */ column) => (isLabel(column) ? 0 : ["calls", "tokens"].includes(column) ? 1 : 2);
  const shown = columns.filter((column) => isLabel(column) || column === "calls" || rows.some((row) => row[column]));
  // What was spent comes first, since a phone has room for few columns.
  shown.sort((a, b) => place(a) - place(b));
  const headings = shown.map((column) => {
    const text = column.replace("waited_s", "waited").replaceAll("_", " ");
    if (isLabel(column)) return el("th", {}, text);
    return el("th.figure", { "aria-sort": column === sort && "descending" }, el("a", { href: linkWith({ sort: column }) }, text));
  });
  /** @type {(column: string, value: string | number | null | undefined) => Element} */
  const cell = (column, value) => {
    if (typeof value === "number") return el("td.figure", {}, column === "waited_s" ? duration(value) : number(value));
    return value ? el("td", {}, value) : el("td.muted", {}, "not named");
  };
  const part = rows.length < row_count ? ` These are the top ${rows.length} of ${number(row_count)} rows.` : "";
  return [
    rows.length > 0 &&
      el(
        "div.scrolls",
        { tabindex: 0 },
        el(
          "table.usage",
          {},
          el("thead", {}, el("tr", {}, headings)),
          el(
            "tbody",
            {},
            rows.map((row) =>
              el(
                "tr",
                {},
                shown.map((column) => cell(column, row[column])),
              ),
            ),
          ),
        ),
      ),
    el("p.muted", {}, `${rows.length > 0 ? "Since" : "Nothing since"} ${clock(since, false)}, for ${covers}.${part}`),
  ];
}
