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
if (positionals[0] === "pollers") await import("./pollers.mjs");
if (positionals[0] === "programs") await import("./programs.mjs");
if (positionals[0] === "models") await import("./models.mjs");

const { scenarios } = await import(options.scenarios);
const names = positionals.length ? positionals : Object.keys(scenarios);
const unknown = names.filter((name) => !scenarios[name]);
if (unknown.length) {
  console.error(`no scenario ${unknown.join(", ")}; there are: ${Object.keys(scenarios).join(", ")}`);
  process.exit(2);
}

/** @param {string} name */
const entrants = (name) =>
  options.peers ? Object.keys(contenders) : ["paceline", ...(scenarios[name].goal.beatsRetries ? ["retry-only"] : [])];
/**
 * A result is null where the contender cannot enter the scenario.
 * @type {{ name: string, contender: string, result?: Figures | null, error?: string }[]}
 */
const trials = names.flatMap((name) => entrants(name).map((contender) => ({ name, contender })));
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

/** @type {(result: Figures, name: string) => boolean} */
function meets(result, name) {
  /** @type {{ goal: Goal, trouble?: object }} */
  const { goal, trouble } = scenarios[name];
  const retries = trials.find((trial) => trial.name === name && trial.contender === "retry-only")?.result;
  return (
    result.used >= (goal.used ?? 0) &&
    result.refused <= (goal.refused ?? 100) &&
    (result.failed === 0 || trouble !== undefined) &&
    result.early === 0 &&
    result.recovered >= (goal.recovered ?? 0) &&
    (!goal.beatsRetries || result.completed >= (retries?.completed ?? Infinity)) &&
    (result.urgentMs ?? 0) <= (goal.urgentMs ?? Infinity)
  );
}
/** @type {(result: Figures, scenario: { goal: Goal, calls?: number }) => string} */
const figures = ({ used, refused, refusals, failed, completed, recovered, early, urgentMs }, { goal, calls }) =>
  (calls ? "" : `used ${used.toFixed(1)}%, `) +
  `refused ${refused.toFixed(1)}% (${refusals}), failed calls ${failed}` +
  (early ? `, inside a wait ${early}` : "") +
  (goal.beatsRetries ? `, completed ${completed}` : "") +
  (goal.recovered ? `, recovered ${recovered.toFixed(0)}%` : "") +
  (urgentMs ? `, urgent p95 ${urgentMs.toFixed(0)} ms` : "");

const misses = [];
for (const { name, contender, result, error } of trials.filter((trial) => trial.result !== null)) {
  const text = result ? figures(result, scenarios[name]) : error;
  const missed = contender === "paceline" && (!result || !meets(result, name));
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
