import { createRequire } from "node:module";

// scripts/lint installs these under target/, where an import would not look.
const load = createRequire(new URL("target/test-tools/lint/", import.meta.url));
const js = load("@eslint/js");
const globals = load("globals");

// JavaScript inside a crate is served to browsers. The rest runs in Node.
const served = ["crates/**/*.js"];

export default [
  { ignores: ["target/"] },
  js.configs.recommended,
  { files: served, languageOptions: { globals: globals.browser } },
  { ignores: served, languageOptions: { globals: globals.node } },
];
