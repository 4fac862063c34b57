// One contender against one scenario, in a process of its own. Prints the figures as JSON.
import { randomUUID } from "node:crypto";
import { contenders } from "./contenders.mjs";
import { call, serve, sleep } from "./local.mjs";

/**
 * @typedef {object} Figures README.md says what each means.
 * @property {number} used
 * @property {number} refused
 * @property {number} refusals
 * @property {number} failed
 * @property {number} completed
 * @property {number} recovered
 * @property {number} early
 * @property {number} [urgentMs]
 */

const OVERDUE_MS = 15_000;
const LAST_MS = 4000;
/** What the gateway and the timers may add to the way of a call that had left before a wait was heard. */
const SLACK_MS = 30;

const [file, name, contender] = process.argv.slice(2);
/** @type {import("./scenarios.mjs").Scenario} */
const scenario = (await import(file)).scenarios[name];
const { real, seconds = 20, workers = 50, delayMs = [5, 25], slowMs = 0 } = scenario;
const { paths = ["/items"], method = "POST", trouble } = scenario;

// The wire delays each request and each response, and records what the provider answered.
// An accepted call gets its own body back, reversed, which only the wire can have done.
const provider = await scenario.provider();
const delay = () => sleep(delayMs[0] + Math.random() * (delayMs[1] - delayMs[0]));
/** @param {string} text */
const reversed = (text) => [...text].reverse().join("");
/** @type {number[]} */
const accepted = [];
let [refused, early, began] = [0, 0, Infinity];
/**
 * For each path, the waits that the provider has stated.
 * @type {{ path?: string, from: number, until: number }[]}
 */
let waits = [];

/** @type {(path: string | undefined) => import("./local.mjs").Answer | undefined} */
const troubled = (path) => {
  const [second, body] = [(performance.now() - began) / 1000, Buffer.from("{}")];
  if (path === "/poison") return { status: 429, headers: { "retry-after": "1" }, body };
  const { share = 0, status = 429, from = 0, until = Infinity } = trouble ?? {};
  if (second >= from && second < until && Math.random() < share) return { status, headers: {}, body };
};
const wire = await serve(async (request, response) => {
  const body = `${Buffer.concat(await request.toArray())}`;
  await delay();
  const arrival = performance.now();
  waits = waits.filter(({ until }) => until > arrival);
  if (waits.some(({ path, from }) => from < arrival && (paths.length === 1 || path === request.url))) early++;
  const answer = troubled(request.url) ?? (await call(provider, request.url));
  if (answer.status === 200) accepted.push(arrival);
  else refused++;
  if (answer.status === 200 && slowMs) await sleep(slowMs);
  await delay();
  const wait = Object.entries(answer.headers).find(([name]) => name.startsWith("retry-after"))?.[1];
  const heard = performance.now();
  if (wait) waits.push({ path: request.url, from: heard + delayMs[1] + SLACK_MS, until: heard + 1000 * Number(wait) });
  delete answer.headers["content-length"];
  delete answer.headers["connection"];
  response.writeHead(answer.status, answer.headers).end(answer.status === 200 ? reversed(body) : answer.body);
});

const send = await contenders[contender](scenario, wire);
if (!send) {
  console.log("null");
  process.exit();
}

began = performance.now();
const settled = began + (seconds * 1000) / 4;
/** @type {Promise<number>[]} */
const urgentCalls = [];
let [failed, completed, left] = [0, 0, scenario.calls ?? Infinity];
/** @type {(headers: Record<string, string>, worker: number) => Promise<void>} */
const work = async (headers, worker) => {
  const body = randomUUID();
  const request = { path: paths[worker % paths.length], method, headers, body };
  const response = await Promise.race([send(request, worker), sleep(OVERDUE_MS)]);
  if (response?.status === 200 && `${response.body}` === reversed(body)) return void completed++;
  failed++;
  await sleep(100);
};
for (let worker = 0; worker < workers; worker++) {
  (async () => {
    while (left-- > 0) await work(scenario.urgent ? { "paceline-priority": "bulk" } : {}, worker);
  })();
}
if (trouble?.poison) sleep(1000 * (trouble.from ?? 0)).then(() => send({ path: "/poison" }, 0));
if (scenario.neighbour) setInterval(() => call(wire, "/items"), 1000 / scenario.neighbour);
if (scenario.urgent) {
  setInterval(() => {
    const sent = performance.now();
    const took = work({ "paceline-priority": "urgent" }, 0).then(() => performance.now() - sent);
    if (sent > settled) urgentCalls.push(took);
  }, 1000 / scenario.urgent);
}
await sleep(seconds * 1000);
const ended = performance.now();

// The rate is taken over spans of whole quotas, which is fair to bursty and to even senders alike.
// A sender that stalls at either end is caught by the plain count, less one quota of tolerance.
const times = accepted.filter((time) => time > settled).sort((a, b) => a - b);
const span = real.limit * Math.max(1, Math.floor(times.length / real.limit / 2));
const gaps = times.slice(span).map((time, index) => time - times[index]);
/** @param {number} extra */
const plainRate = (extra) => (times.length + extra) / (performance.now() - settled);
const rate = gaps.length
  ? Math.min((span * gaps.length) / gaps.reduce((a, b) => a + b), plainRate(real.limit))
  : plainRate(0);
const urgent = (await Promise.all([...urgentCalls])).sort((a, b) => a - b);

console.log(
  JSON.stringify({
    used: (100 * rate * 1000 * real.seconds) / real.limit,
    refused: (100 * refused) / Math.max(1, refused + accepted.length),
    refusals: refused,
    failed,
    completed,
    recovered: (100 * times.filter((time) => time > ended - LAST_MS).length * real.seconds) / (real.limit * (LAST_MS / 1000)),
    early,
    urgentMs: urgent[Math.floor(urgent.length * 0.95)],
  }),
);
process.exit();
