// `run` installs package.json's dependencies under target/, where an import would not look.
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const installed = createRequire(new URL("../../target/test-tools/arena/", import.meta.url));

/**
 * Resolves to the package's default export.
 * @param {string} name
 */
export const load = async (name) => (await import(pathToFileURL(installed.resolve(name)).href)).default;
