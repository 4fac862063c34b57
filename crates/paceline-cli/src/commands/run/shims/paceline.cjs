// Sends a Node program's calls through `paceline run`. NODE_OPTIONS loads it before the program.
//
// Node ignores the proxy variables unless it is new and is told not to, and an SDK's own agent always does. So this
// works below all of them, where a client opens a connection for HTTP. Other connections, as to a database, are left alone.

"use strict";

const diagnostics = require("node:diagnostics_channel");
const fs = require("node:fs");
const http = require("node:http");
const https = require("node:https");
const net = require("node:net");
const path = require("node:path");
const tls = require("node:tls");

const MAX_NOTED_HOSTS = 1000;

/** @type {{ port: number, noProxy: string[], skip: string[], loopback: string[] }} */
const settings = JSON.parse(fs.readFileSync(path.join(__dirname, "run.json"), "utf8"));
const authority = fs.readFileSync(path.join(__dirname, "authority.pem"), "utf8");
const connect = net.connect;
/** @type {Set<string>} */
const notedHosts = new Set();
// True while `fetch` or an agent is about to open a connection.
let isForHttp = false;

/** @param {any} options */
const hostOf = (options) => `${options.host ?? "localhost"}`.toLowerCase().replace(/^\[|\]$|\.$/g, "");

/** @param {string} host */
const inUrl = (host) => (host.includes(":") ? `[${host}]` : host);

/**
 * The proxy decides again, so a host that is taken for paced by mistake still passes untouched.
 * @param {string} host
 * @param {number | string} port
 */
function isPaced(host, port) {
  if (host === "127.0.0.1" && Number(port) === settings.port) return false;
  const spellings = [host, inUrl(host), `${inUrl(host)}:${port}`];
  /** @param {string} pattern */
  const fits = (pattern) => spellings.some((it) => (pattern[0] === "*" ? it.endsWith(pattern.slice(1)) : it === pattern));
  const domains = settings.noProxy.map((entry) => entry.toLowerCase().replace(/^[*.]+/, ""));
  if (domains.some((domain) => !domain || fits(domain) || fits(`*.${domain}`))) return false;
  const isLoopback = /^(127\.|::1$|0\.0\.0\.0$)|(^|\.)localhost$/.test(host);
  return !settings.skip.some(fits) && (!isLoopback || settings.loopback.some(fits));
}

/**
 * A client with a `lookup` of its own chooses its addresses, perhaps to keep away from some.
 * @param {any} options
 */
const isDiverted = (options) =>
  !options.socket && !options.path && !options.lookup && isPaced(hostOf(options), options.port);

/**
 * Connects to the proxy, and tells it where the connection is meant to go. No answer comes.
 * @param {any} options
 * @param {object} [more]
 */
function dial(options, more) {
  const socket = connect({ ...more, host: "127.0.0.1", port: settings.port, family: 4, localAddress: undefined });
  socket.write(`PACELINE ${inUrl(hostOf(options))}:${options.port}\n`);
  return socket;
}

/**
 * The report names those that the proxy never saw.
 * @param {string} host
 */
function note(host) {
  if (notedHosts.has(host) || notedHosts.size >= MAX_NOTED_HOSTS || !isPaced(host, 443)) return;
  notedHosts.add(host);
  try {
    fs.appendFileSync(path.join(__dirname, "tls-hosts.txt"), `${host}\n`);
  } catch {
    // The run has ended, or this process is another user's.
  }
}

/**
 * @param {any} owner
 * @param {string} name
 * @param {(this: any, original: Function, options: any, rest: any[]) => any} wrapper
 */
function wrap(owner, name, wrapper) {
  const original = owner[name];
  owner[name] = function (/** @type {any} */ options, /** @type {any[]} */ ...rest) {
    // HTTP clients pass options. Others may pass a port, and then a host.
    if (options !== null && typeof options === "object") return wrapper.call(this, original.bind(this), options, rest);
    if (owner === tls && typeof rest[0] === "string") note(hostOf({ host: rest[0] }));
    return original.call(this, options, ...rest);
  };
}

/**
 * WebSocket libraries open the connection themselves, with the options of their request.
 * @param {any} options
 */
function takeHttpMark(options) {
  const isHttp = isForHttp || "headers" in options || [options.ALPNProtocols].flat().includes("http/1.1");
  isForHttp = false;
  return isHttp;
}

wrap(tls, "connect", (original, options, rest) => {
  if (!options.socket && !options.path) note(hostOf(options));
  // NODE_EXTRA_CA_CERTS does not count for a client that brings roots of its own.
  const secure = options.ca ? { ...options, ca: [options.ca, authority].flat() } : options;
  if (!takeHttpMark(options) || !isDiverted(options)) return original(secure, ...rest);
  const socket = original({ ...secure, socket: dial(options, { noDelay: true }) }, ...rest);
  return options.timeout ? socket.setTimeout(options.timeout) : socket;
});

for (const name of ["connect", "createConnection"]) {
  wrap(net, name, (original, options, rest) => {
    if (!takeHttpMark(options) || !isDiverted(options)) return original(options, ...rest);
    const socket = dial(options, options);
    return rest[0] ? socket.once("connect", rest[0]) : socket;
  });
}

wrap(http.Agent.prototype, "createConnection", function (original, options, rest) {
  // With NODE_USE_ENV_PROXY, Node has already worded the request for a proxy.
  return isDiverted(options) && !this?.options?.proxyEnv ? dial(options, options) : original(options, ...rest);
});

wrap(https.Agent.prototype, "createConnection", (original, options, rest) => {
  isForHttp = true;
  try {
    return original(options, ...rest);
  } finally {
    isForHttp = false;
  }
});

diagnostics.subscribe("undici:client:beforeConnect", () => {
  isForHttp = true;
  queueMicrotask(() => (isForHttp = false));
});

require("node:module").syncBuiltinESMExports();
