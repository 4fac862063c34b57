// Node's fetch, and the guides' JavaScript as it is printed.

import assert from "node:assert/strict";
import test from "node:test";

import { Rig } from "./rig.mjs";

const seen = async (stub, header) => (await stub.arrivals()).map((call) => [call.target, call.headers.get(header)]);

test("fetch reaches a provider with a private CA, and a refused write is sent again unchanged", async (t) => {
  const rig = new Rig(t);
  const stub = await rig.stub({ script: [{ status: 429, headers: { "Retry-After": "0.2" } }], tls: true });
  const gateway = await rig.gateway(`[providers.shop]\nupstream = "${stub.url}/v2"\nca_file = "${stub.caFile}"`);

  const answer = await fetch(`${gateway}/shop/a%2Fb?q=1+2`, { method: "POST", body: "größe=9" });

  assert.deepEqual(await answer.json(), { method: "POST", target: "/v2/a%2Fb?q=1+2", body: "größe=9" });
  assert.equal(answer.headers.get("paceline-attempts"), "2");
});

test("Octokit follows pages through the gateway", async (t) => {
  const rig = new Rig(t);
  const stub = await rig.stub({ flags: ["--dialect", "github", "--limit", "5000/hour"] });

  const { issues, gateway } = await rig.guide("github", stub.url, { names: "issues" });

  assert.equal(issues.length, 300);
  assert.equal(issues.at(-1).url, `${gateway}/github/repos/acme/widgets/issues/300`);
  // Only the gateway has the token.
  const queries = ["?per_page=100", "?per_page=100&page=2", "?per_page=100&page=3", ""];
  assert.deepEqual(
    await seen(stub, "authorization"),
    queries.map((query) => [`/repos/acme/widgets/issues${query}`, "Bearer github_token"]),
  );
});

test("Shopify's client is paced in points, with the token that the gateway fetched", async (t) => {
  const rig = new Rig(t);
  const stub = await rig.stub({ flags: ["--dialect", "shopify-graphql", "--limit", "100/s", "--burst", "100"] });
  const printed = t.mock.method(console, "log", () => {});

  const { client } = await rig.guide("shopify", stub.url, { names: "client" });
  const costly = () => client.request("{ products(first: 48) { nodes { id } } }");
  const answers = await Promise.all([costly(), costly(), costly(), costly()]);

  assert.deepEqual(printed.mock.calls[0].arguments, ["stub"]);
  assert.deepEqual(answers.map((answer) => answer.data?.shop.name), ["stub", "stub", "stub", "stub"]);
  for (const call of await seen(stub, "x-shopify-access-token")) {
    assert.deepEqual(call, ["/admin/api/2026-10/graphql.json", "issued-1"]);
  }
});

test("eBay calls carry the token of the account that they name", async (t) => {
  const rig = new Rig(t);
  const stub = await rig.stub({ script: [{ body: { total: 7 } }, { body: { total: 2 } }] });
  const printed = t.mock.method(console, "log", () => {});

  const { tokens } = await rig.guide("ebay", stub.url, { names: "ebayFor", tokenType: "User Access Token" });

  assert.deepEqual(printed.mock.calls[0].arguments, [7, 2]);
  assert.deepEqual(await seen(stub, "authorization"), [
    ["/buy/browse/v1/item_summary/search?q=bicycle", "Bearer issued-1"],
    ["/sell/fulfillment/v1/order", "Bearer issued-2"],
  ]);
  const basic = `Basic ${btoa("your-app-id:ebay_cert_id")}`;
  const grant = (call) => [call.headers.get("authorization"), decodeURIComponent(call.body)];
  const grants = (await tokens.arrivals()).map(grant);
  assert.deepEqual(grants, [
    [basic, "grant_type=client_credentials&scope=https://api.ebay.com/oauth/api_scope"],
    [basic, "grant_type=refresh_token&refresh_token=acme_refresh_token"],
  ]);
});
