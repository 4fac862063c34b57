// What each provider allows, what the contenders are told of it, and what Paceline must reach.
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
 */

/** @typedef {({ limit: number, seconds: number } | { limit?: undefined }) & { concurrency?: number }} Told */

/**
 * The least share of capacity used and the greatest share of requests refused, in percent.
 * @typedef {{ used: number, refused: number, urgentMs?: number }} Goal
 */

const published = { limit: 100, seconds: 2 };
const clean = { used: 97, refused: 0 };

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
};
