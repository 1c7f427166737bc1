import { ConfigError } from "../config/layer.ts";
import type { Command } from "./command.ts";
import { command as thisHost } from "./this-host.ts";

export const command: Command = {
  usage: thisHost.usage,
  flags: thisHost.flags,

  async run(args) {
    if (args.some((word) => /^--this[-_]host$/.test(word))) return thisHost.run(args);
    throw new ConfigError("doctor needs --this-host. Write pd-proxy doctor --this-host --peer URL.");
  },
};
