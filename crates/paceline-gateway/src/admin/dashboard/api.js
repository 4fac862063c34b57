// The admin API. Its types are those of /openapi.json.

import { tokenHeaders } from "./token.js";

/**
 * @typedef {"down" | "failing" | "spent" | "paused" | "pacing" | "healthy"} State
 * @typedef {{state: State, cause: string, ends_in_s: number | null, notes: string[], needs_attention: boolean}} Health
 * @typedef {{limit_per_s: number | null, accepted_per_s: number, refused_per_s: number, failed_per_s: number,
 *   lane_wait_s: Record<string, number>}} Traffic
 * @typedef {{traffic: Traffic, oldest_wait_s: number | null, deferred: number,
 *   jobs: {waiting: number, in_review: number, stopped: number}}} Figures
 * @typedef {Health & Figures & {provider: string, waiting: number, findings: number}} Summary
 * @typedef {{provider: string, state: string, jobs: number}} Count
 * @typedef {{stopping: boolean, now: string, providers: Summary[], jobs: Count[] | null}} Overview
 *
 * @typedef {{limit: string, used: number, reserved: number, capacity: number, reset_s: number | null}} Limit
 * @typedef {{name: string, limit: number | null, remaining: number | null, reset_s: number | null}} Quota
 * @typedef {{account: string, scope: string, in_flight: number, concurrency: number | null, paused_s: number | null,
 *   limits: Limit[], quotas: Quota[], lessons: {what: string, evidence: string}[]}} Scope
 * @typedef {{account: string, kind: "paused" | "spent", what: string, ends_in_s: number}} Hold
 * @typedef {{ago_s: number, status: number, account: string, caller: string | null, explanation: string}} Refusal
 * @typedef {Health & Figures & {paused: boolean, fleet: {members: number, mode: string} | null, queue: Record<string, number>,
 *   in_flight: number, waiting_for: {what: string, calls: number}[], saved: Record<string, number>,
 *   keys: {key: string, resting_s: number | null, problem: string | null}[],
 *   holds: {accounts: number, count: number, list: Hold[]}, scope_count: number, scopes: Scope[],
 *   findings: {code: string, summary: string, advice: string}[], refusals: Refusal[],
 *   refused_accounts: {account: string, refused: number}[],
 *   failing_accounts: {account: string, failures: number, cause: string}[]}} Provider
 *
 * @typedef {{number: number, sent_at: string, result: string | null, status: number | null,
 *   took_ms: number | null}} Attempt
 * @typedef {{id: string, caller: string, provider: string, method: string, route: string | null, state: string,
 *   attempts: number, not_before: string | null, created_at: string, updated_at: string, reason: string | null,
 *   in_doubt: boolean, can_retry: boolean, replaced_by: string | null, warning: string | null, version: string,
 *   status: number | null, history: Attempt[]}} Job
 * @typedef {{jobs: number, in_doubt: number, with_credentials: number}} Matching
 * @typedef {{jobs: Job[], next: number | null, matching: Matching & {as_of: string}}} JobPage
 * @typedef {{headers: Record<string, string>, body: string | null, body_bytes: number,
 *   body_note: string | null}} Message
 * @typedef {Message & {method: string, host: string, path: string}} JobRequest
 */

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

/** The gateway has answered, and said no. */
export class Refused extends Error {
  /**
   * @param {string} message
   * @param {number} status
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {"GET" | "POST"} method
 * @param {string[]} path Its segments after `v1`.
 * @param {Query} query Null and undefined are left out.
 */
export async function api(method, path, query = {}, timeoutMs = 30_000) {
  const url = `v1/${path.map(encodeURIComponent).join("/")}?${queryOf(query)}`;
  const silent = () => Promise.reject(new Error("the gateway does not answer"));
  const response = await fetch(url, { method, headers: tokenHeaders(), signal: AbortSignal.timeout(timeoutMs) }).catch(silent);
  if (response.ok) return response.json().catch(silent);
  const problem = await response.json().catch(() => ({}));
  throw new Refused(problem.detail ?? `the gateway answered ${response.status}`, response.status);
}

/** @param {Query} query */
export function queryOf(query) {
  return new URLSearchParams(Object.entries(query).flatMap(([name, value]) => (value == null ? [] : [[name, String(value)]])));
}

/** @param {unknown} error */
export function describe(error) {
  return error instanceof Error ? error.message : String(error);
}
