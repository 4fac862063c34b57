// What a unit of quota buys for twenty pollers of a provider like GitHub, whose data changes on one poll in ten.
import { createHash } from "node:crypto";
import * as local from "./local.mjs";

const POLLERS = 20;
const PATHS = ["/repos/acme/web/issues", "/repos/acme/web/pulls"];
const POLLS = 100;
const INTERVAL_MS = 200;
const CHANGES_EVERY = 10;
const QUOTA = 5000;
const GOAL = 8;

/** A 304 is free of the hourly quota if the call has a token, and an ETag is for one token. */
async function github() {
  const state = { version: 0, spent: 0, requests: 0 };
  const reset = Math.floor(Date.now() / 1000) + 3600;
  const wire = () => local.sleep(20 + 30 * Math.random());
  const port = await local.serve(async (request, response) => {
    await wire();
    const { authorization } = request.headers;
    const body = JSON.stringify([{ version: state.version, path: request.url, text: "x".repeat(4000) }]);
    const etag = `"${createHash("sha256").update(`${authorization}${body}`).digest("hex")}"`;
    const isUnchanged = request.headers["if-none-match"] === etag;
    state.requests++;
    if (!(isUnchanged && authorization)) state.spent++;
    const headers = {
      etag,
      "cache-control": "private, max-age=60, s-maxage=60",
      vary: "Accept, Authorization",
      "content-type": "application/json",
      "x-ratelimit-limit": QUOTA,
      "x-ratelimit-remaining": QUOTA - state.spent,
      "x-ratelimit-reset": reset,
      "x-ratelimit-resource": "core",
    };
    await wire();
    response.writeHead(isUnchanged ? 304 : 200, headers).end(isUnchanged ? undefined : body);
  });
  return { port, state };
}

/** @type {(settings: string) => (port: number) => Promise<local.Server>} */
const paceline = (settings) => (port) =>
  local.paceline(`[providers.api]\npreset = "github"\nupstream = "http://127.0.0.1:${port}"\n${settings}`);

/**
 * It keeps answers for each token, and revalidates them once they have expired.
 * @type {(expiry: string) => (port: number) => Promise<local.Server>}
 */
const nginx = (expiry) => (origin) =>
  local.nginx(
    (port) => `proxy_cache_path ${local.scratch()} keys_zone=answers:1m;
      upstream api { server 127.0.0.1:${origin}; keepalive 32; }
      server { listen 127.0.0.1:${port}; location /api/ {
        proxy_pass http://api/; proxy_http_version 1.1; proxy_set_header Connection "";
        proxy_cache answers; proxy_cache_key $http_authorization$request_uri; proxy_cache_lock on;
        proxy_cache_revalidate on; proxy_ignore_headers Cache-Control; proxy_cache_valid 200 ${expiry}; } }`,
  );

const contenders = {
  "paceline, off": paceline("coalesce = false\ncache = false\nfree_statuses = []"),
  "paceline, preset": paceline(""),
  "paceline, cache alone": paceline("coalesce = false"),
  "paceline, coalesce alone": paceline("cache = false"),
  "nginx, revalidating": nginx("1s"),
};

/** @param {(port: number) => Promise<local.Server>} start */
async function measure(start) {
  const { port: origin, state } = await github();
  const { port, child } = await start(origin);
  const began = performance.now();
  /** @param {number} ms */
  const until = (ms) => local.sleep(Math.max(0, began + ms - performance.now()));
  /** @type {number[]} */
  const times = [];
  let [stale, failed] = [0, 0];
  /** @param {number} poller */
  async function poll(poller) {
    const [path, phase] = [PATHS[poller % PATHS.length], Math.random()];
    for (let round = 0; round < POLLS; round++) {
      await until((round + phase) * INTERVAL_MS);
      const [least, asked] = [state.version, performance.now()];
      const answer = await local.call(port, `/api${path}`, { headers: { authorization: "Bearer token" } });
      const [item] = answer.status === 200 ? JSON.parse(`${answer.body}`) : [];
      if (item?.path !== path) failed++;
      else if (item.version < least) stale++;
      times.push(performance.now() - asked);
    }
  }
  async function change() {
    for (let round = CHANGES_EVERY; round < POLLS; round += CHANGES_EVERY) {
      await until(round * INTERVAL_MS);
      state.version++;
    }
  }
  await Promise.all([change(), ...Array.from({ length: POLLERS }, (_, poller) => poll(poller))]);
  child.kill();
  const median = times.toSorted((a, b) => a - b)[times.length >> 1];
  return { ...state, forEachUnit: (times.length - failed) / state.spent, stale, failed, median };
}

console.log(`${POLLERS} pollers, ${PATHS.length} URLs, ${POLLERS * POLLS} answers`);
const results = [];
for (const [name, start] of Object.entries(contenders)) {
  const result = await measure(start);
  const { spent, requests, forEachUnit, stale, failed, median } = result;
  results.push(result);
  console.log(
    `${name.padEnd(26)}${spent} units, ${requests} requests, ${forEachUnit.toFixed(1)} answers a unit, ` +
      `${stale} stale, ${failed} failed, median ${median.toFixed(0)} ms`,
  );
}
const [off, on] = results;
const gain = on.forEachUnit / off.forEachUnit;
console.log(`the preset gets ${gain.toFixed(1)} times the answers for each unit (goal ${GOAL}, with none stale)`);
process.exit(gain >= GOAL && on.stale + on.failed === 0 ? 0 : 1);
