#!/usr/bin/env node
// Starts the program in this platform's package, and stands between it and whoever started this: a signal reaches
// it once, and its end becomes this process's own.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createRequire } from "node:module";
import { constants } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";

/** @type {NodeJS.Signals[]} */
const SIGNALS = ["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM"];
// A signal to a process group reaches all its members within this time.
const GROUP_SIGNAL_MS = 50;

function findProgram() {
  const name = `@paceline/${process.platform}-${process.arch}`;
  try {
    return createRequire(import.meta.url).resolve(`${name}/bin/paceline`);
  } catch {
    const remedy = "install it beside paceline. There is one for Linux and one for macOS, on x64 and arm64";
    console.error(`error: the package ${name} is missing; ${remedy}`);
    process.exit(1);
  }
}

/**
 * A process in the same group. If a signal ends it too, the program has had that signal already, as with Ctrl-C.
 * It waits on a pipe from this process, and kills the program if this one is killed outright.
 */
function startWitness() {
  const script = 'trap exit QUIT; read -r _; kill -KILL "$1"';
  const shell = spawn("/bin/sh", ["-c", script, "sh", `${program.pid}`], { stdio: ["pipe", "ignore", "ignore"] });
  // Without a shell, every signal is passed on.
  return shell.on("error", () => {});
}

/** @param {NodeJS.Signals} signal */
async function passOn(signal) {
  const watching = witness;
  await sleep(GROUP_SIGNAL_MS);
  if (!watching.pid || (watching.exitCode ?? watching.signalCode) === null) program.kill(signal);
  else if (witness === watching) witness = startWitness();
}

for (const signal of SIGNALS) process.on(signal, () => passOn(signal));
const program = spawn(findProgram(), process.argv.slice(2), { stdio: "inherit" });
let witness = startWitness();

const [status, signal] = await once(program, "exit").catch((error) => {
  console.error(`error: cannot start paceline: ${error.message}; it needs glibc on Linux`);
  return [1];
});
witness.kill("SIGKILL");
if (signal) {
  process.removeAllListeners(signal);
  process.kill(process.pid, signal);
}
// Node ignores some signals, and so does the first process of a container.
process.exit(status ?? 128 + constants.signals[/** @type {NodeJS.Signals} */ (signal)]);
