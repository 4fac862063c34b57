// Providers whose limits are enforced by other people's software. Each resolves to its port.
import { nginx, serve, sleep } from "./local.mjs";
import { load } from "./packages.mjs";

const express = await load("express");
const { rateLimit } = await load("express-rate-limit");
const flexible = await load("rate-limiter-flexible");
const rolling = await load("rolling-rate-limiter");

/** @typedef {import("node:http").RequestListener} Handler */

/** @type {Handler} */
const ok = (_request, response) => response.end("{}");
/** @param {import("node:http").ServerResponse} response */
const refuse = (response, headers = {}) => response.writeHead(429, headers).end("{}");

/**
 * express-rate-limit: a fixed window that opens at its first request.
 * @param {number} limit
 * @param {number} seconds
 * @param {"legacy" | "draft-8"} [headers] How its answers state the quota, if they do.
 */
export function fixedWindow(limit, seconds, headers) {
  const limiter = rateLimit({
    limit,
    windowMs: seconds * 1000,
    keyGenerator: () => "account",
    legacyHeaders: headers === "legacy",
    standardHeaders: headers?.startsWith("draft") ? headers : false,
  });
  return serve(express().use(limiter).use(ok));
}

/**
 * rolling-rate-limiter: an exact sliding window in which refused requests count too.
 * @param {number} limit
 * @param {number} seconds
 */
export function slidingWindow(limit, seconds) {
  const limiter = new rolling.InMemoryRateLimiter({ interval: seconds * 1000, maxInInterval: limit });
  return serve(async (request, response) =>
    (await limiter.limit("account")) ? refuse(response) : ok(request, response),
  );
}

/**
 * rate-limiter-flexible: a fixed window with Retry-After, and a block of `penalty` seconds for going over.
 * @param {number} limit
 * @param {number} seconds
 * @param {number} penalty
 */
export function penaltyBox(limit, seconds, penalty) {
  const limiter = new flexible.RateLimiterMemory({
    points: limit,
    duration: seconds,
    blockDuration: penalty,
  });
  return serve((request, response) =>
    limiter.consume("account").then(
      () => ok(request, response),
      (/** @type {{ msBeforeNext: number }} */ refusal) =>
        refuse(response, { "retry-after": Math.ceil(refusal.msBeforeNext / 1000) }),
    ),
  );
}

/**
 * @param {string} zone
 * @param {string} rule
 * @param {Handler} handler
 */
async function behindNginx(zone, rule, handler) {
  const origin = await serve(handler);
  const { port } = await nginx(
    (listen) => `${zone}; limit_req_status 429; limit_conn_status 429;
      upstream origin { server 127.0.0.1:${origin}; keepalive 64; }
      server { listen 127.0.0.1:${listen}; location / {
        ${rule}; proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection ""; } }`,
  );
  return port;
}

/**
 * nginx limit_req: a leaky bucket.
 * @param {number} perSecond
 * @param {number} burst
 */
export const leakyBucket = (perSecond, burst) =>
  behindNginx(
    `limit_req_zone $server_port zone=z:1m rate=${perSecond}r/s`,
    `limit_req zone=z burst=${burst} nodelay`,
    ok,
  );

/**
 * nginx limit_conn: a cap on requests in flight, before an endpoint that takes `ms`.
 * @param {number} cap
 * @param {number} ms
 */
export const concurrencyCap = (cap, ms) =>
  behindNginx("limit_conn_zone $server_port zone=z:1m", `limit_conn z ${cap}`, (request, response) =>
    sleep(ms).then(() => ok(request, response)),
  );
