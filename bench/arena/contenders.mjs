// Each contender takes a scenario and the provider's port, and resolves to `send(request, worker)`.
// A contender that the scenario tells too little resolves to null.
import * as local from "./local.mjs";
import { load } from "./packages.mjs";

const Bottleneck = await load("bottleneck");
const pThrottle = await load("p-throttle");

/** @typedef {import("./scenarios.mjs").Scenario} Scenario */
/** @typedef {(request: local.Request, worker: number) => Promise<local.Answer>} Send */

/** Peers are set 2% under the published limit, as a careful user would set them. */
const MARGIN = 0.98;

/**
 * The loop that most clients have: Retry-After, else exponential backoff, five attempts. It repeats
 * a refused call, and after a 503 one that is safe to repeat.
 * @type {(attemptOnce: (request: local.Request) => Promise<local.Answer>) => Send}
 */
const retrying = (attemptOnce) => async (request) => {
  for (let attempt = 1; ; attempt++) {
    const response = await attemptOnce(request);
    const mayRepeat = response.status === 429 || (response.status === 503 && request.method === "PUT");
    if (!mayRepeat || attempt === 5) return response;
    await local.sleep(1000 * Number(response.headers["retry-after"] ?? 2 ** (attempt - 1)));
  }
};

/** @type {Record<string, (scenario: Scenario, provider: number) => Promise<Send | null>>} */
export const contenders = {
  async paceline({ told, gateways = 1, busyGateways = gateways }, provider) {
    const settings = [
      gateways > 1 && `redis = "redis://127.0.0.1:${(await local.redis()).port}"`,
      `[providers.api]\nupstream = "http://127.0.0.1:${provider}"`,
      told.limit && `limits = ["${told.limit}/${told.seconds}s"]`,
      told.concurrency && `concurrency = ${told.concurrency}`,
    ];
    /** @type {number[]} */
    const ports = [];
    while (ports.length < gateways)
      ports.push((await local.paceline(settings.filter(Boolean).join("\n"))).port);
    return (request, worker) => local.call(ports[worker % busyGateways], `/api${request.path}`, request);
  },

  async bottleneck({ told, gateways, urgent }, provider) {
    if (gateways || !(told.limit || told.concurrency)) return null;
    const minTime = told.limit ? (1000 * told.seconds) / (told.limit * MARGIN) : 0;
    // Its priorities work only under a concurrency cap; three is the least that keeps the limit full.
    const limiter = new Bottleneck({ minTime, maxConcurrent: urgent ? 3 : told.concurrency });
    return retrying((request) =>
      limiter.schedule({ priority: request.headers?.["paceline-priority"] === "urgent" ? 0 : 5 }, () =>
        local.call(provider, request.path, request),
      ),
    );
  },

  async "p-throttle"({ told, gateways }, provider) {
    if (gateways || !told.limit) return null;
    const throttle = pThrottle({ limit: told.limit, interval: (told.seconds * 1000) / MARGIN, strict: true });
    return retrying(
      throttle((/** @type {local.Request} */ request) => local.call(provider, request.path, request)),
    );
  },

  async nginx({ told, gateways }, provider) {
    if (gateways || !told.limit) return null;
    const { port } = await local.nginx(
      (
        listen,
      ) => `limit_req_zone $server_port zone=z:1m rate=${Math.round((60 * told.limit * MARGIN) / told.seconds)}r/m;
        upstream api { server 127.0.0.1:${provider}; keepalive 64; }
        server { listen 127.0.0.1:${listen}; location / { limit_req zone=z burst=10000;
          proxy_pass http://api; proxy_http_version 1.1; proxy_set_header Connection ""; } }`,
    );
    return retrying((request) => local.call(port, request.path, request));
  },

  async "retry-only"(_scenario, provider) {
    return retrying((request) => local.call(provider, request.path, request));
  },
};
