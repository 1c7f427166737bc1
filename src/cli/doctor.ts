// The `doctor` command.

import { configFlag } from "../config/load.ts";
import { loadSecrets } from "../config/secrets.ts";
import { loadServing } from "../config/serving.ts";
import { settings as table } from "../config/settings.ts";
import type { Command } from "./command.ts";
import { command as thisHost } from "./this-host.ts";

export const command: Command = {
  usage: `Usage:
  pd-proxy doctor FLAGS                    Check a deployment; takes the flags of serve
  pd-proxy doctor --this-host --peer URL   On an engine's host, check the address that it advertises

Names each fault with its evidence and its fix, and exits with 1 when there is an error.

Examples:
  pd-proxy doctor --prefill http://192.0.2.10:8010 8998 --decode http://192.0.2.20:8020
  pd-proxy doctor --config pd-proxy.yaml --json`,
  flags: { ...thisHost.flags, config: configFlag, ...table },

  async run(args) {
    if (args.some((word) => /^--this[-_]host$/.test(word))) return thisHost.run(args);
    const serving = await loadServing(
      table,
      args.filter((word) => word !== "--json"),
      process.env,
    );
    // Nothing is lent to callers, as there are none.
    const secrets = loadSecrets({ ...serving.settings, allow_anonymous: true }, process.env);
    const { examineFleet } = await import("./examine-fleet.ts");
    const { text, json, exitCode } = await examineFleet(serving, secrets, (line) => console.error(line));
    process.stdout.write(args.includes("--json") ? json : `\n${text}`);
    return exitCode;
  },
};
