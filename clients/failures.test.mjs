// What each JavaScript SDK makes of the gateway's own errors, and whether it repeats a write in doubt.

import assert from "node:assert/strict";
import test from "node:test";

import { Rig } from "./rig.mjs";

const messageOf = (call) => call.then(() => assert.fail("the write succeeded"), (error) => error.message);

// Each makes a write that fails, and gives what the SDK's user reads.
const sdks = {
  github: {
    names: "Octokit",
    write({ Octokit, gateway }) {
      // Its own retries stay on, without their pauses.
      const pauses = { retry: { retryAfterBaseValue: 1 }, throttle: { enabled: false } };
      const octokit = new Octokit({ baseUrl: `${gateway}/github`, ...pauses });
      return messageOf(octokit.rest.issues.create({ owner: "acme", repo: "widgets", title: "Once" }));
    },
  },
  shopify: {
    names: "client",
    write: async ({ client }) => (await client.request("mutation { tagsAdd { node { id } } }")).errors.response.text(),
  },
  ebay: {
    names: "ebayFor",
    write: ({ ebayFor }) => messageOf(ebayFor("acme").sell.fulfillment.createShippingFulfillment("1", {})),
  },
};

for (const [guide, { names, write }] of Object.entries(sdks)) {
  const failedWrite = async (rig, upstream) => write(await rig.guide(guide, upstream, { names, onlyClient: true }));

  const arrivesOnce = (reply, shown) => async (t) => {
    const rig = new Rig(t);
    const stub = await rig.stub({ script: [reply] });

    assert.match(await failedWrite(rig, stub.url), shown);
    assert.equal((await stub.arrivals()).length, 1);
  };

  test(
    `${guide}: a deferred call says how long to wait`,
    arrivesOnce({ status: 429, headers: { "Retry-After": "3600" } }, /Paceline: .*3\d\d\d(\.\d+)? s/),
  );

  test(
    `${guide}: a write whose answer is lost arrives once`,
    arrivesOnce({ fault: "hang-up" }, /Paceline: .*may have/),
  );

  test(
    `${guide}: a write that gets a 500 arrives once`,
    arrivesOnce({ status: 500, body: { errors: [{ message: "Out of order" }] } }, /answered 500|Out of order/),
  );

  test(`${guide}: an unreachable provider is named as the cause`, async (t) => {
    const rig = new Rig(t);

    assert.match(await failedWrite(rig, await rig.closedPort()), /Paceline: .*Connection refused/);
  });
}
