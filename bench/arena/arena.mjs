// Runs scenarios, prints a table, and exits 1 where paceline misses a goal. See README.md.
import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { parseArgs, promisify } from "node:util";
import { contenders } from "./contenders.mjs";

/** @typedef {import("./trial.mjs").Figures} Figures */
/** @typedef {import("./scenarios.mjs").Goal} Goal */

const { values: options, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    peers: { type: "boolean" },
    jobs: { type: "string", default: "3" },
    scenarios: { type: "string", default: "./scenarios.mjs" },
  },
});
if (positionals[0] === "overhead") await import("./overhead.mjs");

const { scenarios } = await import(options.scenarios);
const names = positionals.length ? positionals : Object.keys(scenarios);
const unknown = names.filter((name) => !scenarios[name]);
if (unknown.length) {
  console.error(`no scenario ${unknown.join(", ")}; there are: ${Object.keys(scenarios).join(", ")}`);
  process.exit(2);
}

const entrants = options.peers ? Object.keys(contenders) : ["paceline"];
/**
 * A result is null where the contender cannot enter the scenario.
 * @type {{ name: string, contender: string, result?: Figures | null, error?: string }[]}
 */
const trials = names.flatMap((name) => entrants.map((contender) => ({ name, contender })));
const script = fileURLToPath(new URL("trial.mjs", import.meta.url));
const waiting = [...trials];
async function runTrials() {
  for (let trial; (trial = waiting.shift());) {
    try {
      const { stdout } = await promisify(execFile)(process.execPath, [
        script,
        options.scenarios,
        trial.name,
        trial.contender,
      ]);
      trial.result = JSON.parse(stdout);
    } catch (error) {
      const { stderr, message } = /** @type {Error & { stderr?: string }} */ (error);
      trial.error = (stderr?.match(/^\w*Error: .*/m) ?? [message])[0];
    }
  }
}
await Promise.all(Array.from({ length: Number(options.jobs) }, runTrials));

/** @type {(result: Figures, goal: Goal) => boolean} */
const meets = (result, goal) =>
  result.used >= goal.used &&
  result.refused <= goal.refused &&
  result.failed === 0 &&
  (result.urgentMs ?? 0) <= (goal.urgentMs ?? Infinity);
/** @param {Figures} result */
const figures = ({ used, refused, refusals, failed, urgentMs }) =>
  `used ${used.toFixed(1)}%, refused ${refused.toFixed(1)}% (${refusals}), failed calls ${failed}` +
  (urgentMs ? `, urgent p95 ${urgentMs.toFixed(0)} ms` : "");

const misses = [];
for (const { name, contender, result, error } of trials.filter((trial) => trial.result !== null)) {
  const text = result ? figures(result) : error;
  const missed = contender === "paceline" && (!result || !meets(result, scenarios[name].goal));
  if (missed) misses.push(`${name}: ${text}`);
  console.log(
    `${name.padEnd(15)}${contender.padEnd(12)}${text}${missed ? `  <- goal ${JSON.stringify(scenarios[name].goal)}` : ""}`,
  );
}
console.log(
  misses.length
    ? `${misses.length} of ${names.length} miss their goal; ${misses.join("; ")}`
    : `all ${names.length} meet their goal`,
);
process.exit(misses.length ? 1 : 0);
