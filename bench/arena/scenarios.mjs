// What each provider allows, what the contenders are told of it, and what Paceline must reach.
import { django, fastify, nestjs } from "./frameworks.mjs";
import { concurrencyCap, fixedWindow, leakyBucket, penaltyBox, slidingWindow } from "./providers.mjs";

/**
 * @typedef {object} Scenario
 * @property {() => Promise<number>} provider Starts it, and resolves to its port.
 * @property {Told} told What the contender's configuration says.
 * @property {{ limit: number, seconds: number }} real What the provider allows.
 * @property {Goal} goal
 * @property {number} [seconds] The length of the run.
 * @property {number} [workers]
 * @property {[number, number]} [delayMs] The least and the most that the wire takes, each way.
 * @property {number} [slowMs] What the provider takes to answer.
 * @property {number} [neighbour] Calls a second from another program.
 * @property {number} [urgent] Urgent calls a second.
 * @property {number} [gateways] How many share the limit.
 * @property {number} [busyGateways] How many of them get calls.
 * @property {string[]} [paths] The endpoints that the workers are dealt among.
 * @property {string} [method]
 * @property {number} [calls] A batch of this size, in place of calls without end.
 * @property {Trouble} [trouble]
 */

/**
 * What goes wrong before the provider's limiter is asked.
 * @typedef {object} Trouble
 * @property {number} [share] Of the calls, which get `status` with no wait stated.
 * @property {number} [status]
 * @property {number} [from] In seconds, as is `until`.
 * @property {number} [until]
 * @property {boolean} [poison] One call is made at `from` that always gets 429, with a wait of a second.
 */

/** @typedef {({ limit: number, seconds: number } | { limit?: undefined }) & { concurrency?: number }} Told */

/**
 * The least share of capacity used and the greatest share of requests refused, in percent.
 * With `beatsRetries`, it must complete as many calls as the retry loop. `recovered` is the least share of
 * capacity used in the last four seconds, which begin 15 s after the trouble.
 * @typedef {{ used?: number, refused?: number, urgentMs?: number, beatsRetries?: boolean, recovered?: number }} Goal
 */

const published = { limit: 100, seconds: 2 };
const clean = { used: 97, refused: 0 };
const unknown = { provider: () => slidingWindow(100, 2), told: {}, real: published, seconds: 34 };

/** @type {Record<string, Scenario>} */
export const scenarios = {
  fixed: { provider: () => fixedWindow(100, 2), told: published, real: published, goal: clean },
  sliding: { provider: () => slidingWindow(100, 2), told: published, real: published, goal: clean },
  leaky: { provider: () => leakyBucket(50, 5), told: published, real: published, goal: clean },
  penalty: { provider: () => penaltyBox(100, 2, 5), told: published, real: published, goal: clean },
  // A bad network: 5 to 150 ms each way, so requests arrive bunched and out of order.
  jitter: {
    provider: () => slidingWindow(100, 2),
    told: published,
    real: published,
    delayMs: [5, 150],
    goal: { used: 90, refused: 0 },
  },
  // The provider counts a call on arrival and answers a second later.
  slow: {
    provider: () => slidingWindow(40, 1),
    told: { limit: 40, seconds: 1 },
    real: { limit: 40, seconds: 1 },
    slowMs: 1000,
    workers: 100,
    goal: { used: 94, refused: 0 },
  },
  // Eight in flight, each 200 ms at the provider and 30 ms on the wire.
  concurrency: {
    provider: () => concurrencyCap(8, 200),
    told: { concurrency: 8 },
    real: { limit: 8, seconds: 0.23 },
    goal: { used: 95, refused: 0 },
  },

  ietf: {
    provider: () => fixedWindow(250, 5, "draft-8"),
    told: {},
    real: { limit: 250, seconds: 5 },
    seconds: 35,
    goal: clean,
  },
  legacy: {
    provider: () => fixedWindow(250, 5, "legacy"),
    told: {},
    real: { limit: 250, seconds: 5 },
    seconds: 35,
    goal: { used: 95, refused: 0 },
  },
  // Another program spends 30% of the same quota without asking; its refusals count too.
  neighbour: {
    provider: () => fixedWindow(250, 5, "draft-8"),
    told: { limit: 250, seconds: 5 },
    real: { limit: 250, seconds: 5 },
    neighbour: 15,
    seconds: 35,
    goal: { used: 96, refused: 0.2 },
  },
  drift: {
    provider: () => penaltyBox(60, 2, 0),
    told: published,
    real: { limit: 60, seconds: 2 },
    seconds: 40,
    goal: { used: 92, refused: 1 },
  },
  blind: {
    provider: () => slidingWindow(100, 2),
    told: {},
    real: published,
    seconds: 40,
    goal: { used: 85, refused: 4 },
  },

  // Urgent calls arrive five times a second while bulk work fills the limit; a call takes 30 ms on the wire.
  priority: {
    provider: () => slidingWindow(100, 2),
    told: published,
    real: published,
    urgent: 5,
    workers: 200,
    goal: { ...clean, urgentMs: 100 },
  },

  fleet: {
    provider: () => slidingWindow(100, 2),
    told: published,
    real: published,
    gateways: 3,
    goal: { used: 96, refused: 0 },
  },
  "fleet-one-busy": {
    provider: () => slidingWindow(100, 2),
    told: published,
    real: published,
    gateways: 3,
    busyGateways: 1,
    goal: { used: 96, refused: 0 },
  },
  // The urgent calls all reach one gateway, and need more than its third of the limit.
  "fleet-priority": {
    provider: () => slidingWindow(100, 2),
    told: published,
    real: published,
    gateways: 3,
    urgent: 25,
    workers: 120,
    goal: { used: 96, refused: 0, urgentMs: 150 },
  },

  nestjs: {
    provider: () => nestjs({ short: { limit: 30, seconds: 1 }, long: { limit: 100, seconds: 5 } }),
    told: {},
    real: { limit: 100, seconds: 5 },
    seconds: 40,
    goal: { used: 88, refused: 1 },
  },
  fastify: {
    provider: () => fastify({ "/products": { limit: 100, seconds: 2 }, "/orders": { limit: 10, seconds: 2 } }),
    told: {},
    real: { limit: 110, seconds: 2 },
    paths: ["/products", "/orders"],
    seconds: 30,
    goal: { used: 88, refused: 1 },
  },
  django: {
    provider: () => django("20/second"),
    told: {},
    real: { limit: 20, seconds: 1 },
    seconds: 40,
    goal: { used: 88, refused: 4 },
  },

  // Bad days. A script starts its 240 calls at once.
  "cold-start": {
    provider: () => fixedWindow(30, 1, "draft-8"),
    told: {},
    real: { limit: 30, seconds: 1 },
    workers: 240,
    calls: 240,
    seconds: 15,
    goal: { refused: 1, beatsRetries: true },
  },
  noise: { ...unknown, trouble: { share: 0.05, status: 429 }, goal: { beatsRetries: true } },
  "noise-told": {
    ...unknown,
    told: published,
    trouble: { share: 0.05, status: 429 },
    goal: { used: 75, beatsRetries: true },
  },
  storm: {
    ...unknown,
    trouble: { share: 0.5, status: 429, from: 5, until: 15 },
    goal: { beatsRetries: true, recovered: 85 },
  },
  poisoned: {
    ...unknown,
    trouble: { poison: true, from: 5 },
    seconds: 39,
    goal: { beatsRetries: true, recovered: 85 },
  },
  outage: {
    ...unknown,
    method: "PUT",
    trouble: { share: 1, status: 503, from: 5, until: 15 },
    goal: { beatsRetries: true, recovered: 85 },
  },
};
