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
  const state = { versions: PATHS.map(() => 0), spent: 0, requests: 0 };
  const reset = Math.floor(Date.now() / 1000) + 3600;
  const wire = () => local.sleep(20 + 30 * Math.random());
  const port = await local.serve(async (request, response) => {
    await wire();
    const { authorization } = request.headers;
    const version = state.versions[PATHS.indexOf(request.url ?? "")];
    const body = JSON.stringify([{ version, path: request.url, text: "x".repeat(4000) }]);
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
 * It keeps answers for each token, and revalidates them once they have expired. No setting makes them expire at once,
 * so a second server in front of the provider adds the header that does.
 * @type {(expires: string) => (port: number) => Promise<local.Server>}
 */
const nginx = (expires) => async (origin) => {
  const inner = await local.freePort();
  return local.nginx(
    (port) => `proxy_cache_path ${local.scratch()} keys_zone=answers:1m;
      proxy_http_version 1.1; proxy_set_header Connection "";
      upstream api { server 127.0.0.1:${origin}; keepalive 32; }
      upstream inner { server 127.0.0.1:${inner}; keepalive 32; }
      server { listen 127.0.0.1:${inner}; location / { proxy_pass http://api; add_header X-Accel-Expires ${expires}; } }
      server { listen 127.0.0.1:${port}; location /api/ {
        proxy_pass http://inner/; proxy_cache answers; proxy_cache_key $http_authorization$request_uri;
        proxy_cache_lock on; proxy_cache_revalidate on; proxy_ignore_headers Cache-Control; } }`,
  );
};

const contenders = {
  "paceline, off": paceline("coalesce = false\ncache = false\nfree_statuses = []"),
  "paceline, preset": paceline(""),
  "paceline, cache alone": paceline("coalesce = false"),
  "paceline, coalesce alone": paceline("cache = false"),
  "nginx, always asking": nginx("@1"),
  "nginx, asking after 1 s": nginx("1"),
};

/**
 * @param {(port: number) => Promise<local.Server>} start
 * @param {number} changesEvery The polls of one URL, by all its pollers, from one change to the next.
 */
async function measure(start, changesEvery) {
  const { port: origin, state } = await github();
  const { port, child } = await start(origin);
  const [began, polls] = [performance.now(), PATHS.map(() => 0)];
  /** @type {number[]} */
  const times = [];
  let [stale, failed] = [0, 0];
  /** @param {number} url */
  async function poll(url) {
    const phase = Math.random();
    for (let round = 0; round < POLLS; round++) {
      await local.sleep(Math.max(0, began + (round + phase) * INTERVAL_MS - performance.now()));
      if (++polls[url] % changesEvery === 0) state.versions[url]++;
      const [least, asked] = [state.versions[url], performance.now()];
      const answer = await local.call(port, `/api${PATHS[url]}`, { headers: { authorization: "Bearer token" } });
      const [item] = answer.status === 200 ? JSON.parse(`${answer.body}`) : [];
      if (item?.path !== PATHS[url]) failed++;
      else if (item.version < least) stale++;
      times.push(performance.now() - asked);
    }
  }
  await Promise.all(Array.from({ length: POLLERS }, (_, poller) => poll(poller % PATHS.length)));
  child.kill();
  const median = times.toSorted((a, b) => a - b)[times.length >> 1];
  return { ...state, forEachUnit: (times.length - failed) / state.spent, stale, failed, median };
}

const cases = {
  "one poll in ten of each poller's": (CHANGES_EVERY * POLLERS) / PATHS.length,
  "one poll in ten of all": CHANGES_EVERY,
};
let isMet = true;
for (const [title, changesEvery] of Object.entries(cases)) {
  console.log(`${POLLERS * POLLS} polls, with a change on ${title}`);
  const results = [];
  for (const [name, start] of Object.entries(contenders)) {
    const result = await measure(start, changesEvery);
    const { spent, requests, forEachUnit, stale, failed, median } = result;
    results.push(result);
    console.log(
      `  ${name.padEnd(26)}${spent} units, ${requests} requests, ${forEachUnit.toFixed(1)} answers a unit, ` +
        `${stale} stale, ${failed} failed, median ${median.toFixed(0)} ms`,
    );
  }
  const [off, on] = results;
  const gain = on.forEachUnit / off.forEachUnit;
  console.log(`  the preset gets ${gain.toFixed(1)} times the answers for each unit (goal ${GOAL}, with none stale)`);
  isMet &&= gain >= GOAL && on.stale + on.failed === 0;
}
process.exit(isMet ? 0 : 1);
