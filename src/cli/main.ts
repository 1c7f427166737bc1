#!/usr/bin/env node
// The program's entry point: chooses a command and runs it.

import { createRequire } from "node:module";
import { ConfigError } from "../config/layer.ts";
import { helpFor } from "./command.ts";

// Loaded on demand, so that `validate` does not wait for the server's libraries.
const commands = {
  serve: () => import("./serve.ts"),
  demo: () => import("./demo.ts"),
  guard: () => import("./guard.ts"),
  validate: () => import("./validate.ts"),
  doctor: () => import("./doctor.ts"),
  explain: () => import("./explain.ts"),
};

async function main(words: readonly string[]): Promise<number> {
  const [first = "", ...rest] = words;
  if (first === "--version") {
    console.log(createRequire(import.meta.url)("../../package.json").version);
    return 0;
  }
  const isNamed = Object.hasOwn(commands, first);
  const args = isNamed ? rest : words;
  const { command } = await commands[isNamed ? (first as keyof typeof commands) : "serve"]();
  if (first === "help" || args.includes("--help") || args.includes("-h")) {
    process.stdout.write(helpFor(command));
    return 0;
  }
  try {
    return await command.run(args);
  } catch (error) {
    if (!(error instanceof ConfigError)) throw error;
    console.error(error.message.replace(/^/gm, "pd-proxy: "));
    return 2;
  }
}

process.exitCode = await main(process.argv.slice(2));
// Sockets to engines may still be open, but what was written must get out first.
process.stdout.write("", () => process.exit());
