// Providers behind the throttles of web frameworks. Each resolves to its port.
// They load their packages on demand, since those take long to load.
import { fileURLToPath } from "node:url";
import { freePort, start } from "./local.mjs";
import { load } from "./packages.mjs";

/** @typedef {{ limit: number, seconds: number }} Window */

/**
 * NestJS's throttler: sliding windows with named headers, and a block of one window for going over.
 * @param {Record<string, Window>} windows By name.
 */
export async function nestjs(windows) {
  await load("reflect-metadata");
  const { Controller, Get, Module } = await load("@nestjs/common");
  const { APP_GUARD, NestFactory } = await load("@nestjs/core");
  const { ThrottlerGuard, ThrottlerModule } = await load("@nestjs/throttler");
  class Items {
    list() {
      return {};
    }
  }
  Get()(Items.prototype, "list", Object.getOwnPropertyDescriptor(Items.prototype, "list"));
  Controller("items")(Items);
  class App {}
  const throttlers = Object.entries(windows).map(([name, { limit, seconds }]) => ({ name, limit, ttl: 1000 * seconds }));
  Module({
    imports: [ThrottlerModule.forRoot(throttlers)],
    controllers: [Items],
    providers: [{ provide: APP_GUARD, useClass: ThrottlerGuard }],
  })(App);
  const app = await NestFactory.create(App, { logger: false });
  return (await app.listen(0, "127.0.0.1")).address().port;
}

/**
 * Fastify's rate limit: a fixed window for each endpoint, all stated under the same header names.
 * @param {Record<string, Window>} windows By path.
 */
export async function fastify(windows) {
  const app = (await load("fastify"))();
  await app.register(await load("@fastify/rate-limit"), { global: false });
  for (const [path, { limit, seconds }] of Object.entries(windows))
    app.get(path, { config: { rateLimit: { max: limit, timeWindow: 1000 * seconds } } }, async () => ({}));
  await app.listen({ port: 0, host: "127.0.0.1" });
  return app.server.address().port;
}

/**
 * Django REST framework's throttle: a sliding window that states nothing but Retry-After.
 * @param {string} rate Such as `20/second`.
 */
export async function django(rate) {
  const [script, port] = [fileURLToPath(new URL("django_provider.py", import.meta.url)), await freePort()];
  await start(process.env.PYTHON ?? "python3", [script, `${port}`, rate], port);
  return port;
}
