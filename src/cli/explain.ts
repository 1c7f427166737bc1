// The `explain` command.

import { createReadStream } from "node:fs";
import { readFlags } from "../config/flags.ts";
import { ConfigError } from "../config/layer.ts";
import { checkSettings } from "../config/load.ts";
import { withDefault } from "../config/settings.ts";
import { onOff } from "../config/values.ts";
import { exitCodeFor } from "../doctor/finding.ts";
import { explainLog } from "../doctor/logs/explain.ts";
import { counted, describeFindings, findingsAsJson } from "../doctor/report.ts";
import type { Command } from "./command.ts";

const table = { json: withDefault(onOff, "false", "Print the result as JSON") };

export const command: Command = {
  usage: `Usage: pd-proxy explain [FILE]

Reads an engine's log, from FILE or standard input, and names the cause and the fix
of each KV transfer fault in it. Exits with 1 when there is an error.`,
  flags: table,

  async run(args) {
    const flags = readFlags(args, table);
    const { json } = checkSettings(table, flags);
    const [path = "-", extra] = flags.operands;
    if (extra) throw new ConfigError("explain reads one log at a time. Give only one.");
    const { findings, lines, version, blockSize, announced } = await explainLog(textOf(path));
    process.stdout.write(
      json
        ? findingsAsJson(findings, { lines, version, block_size: blockSize, announced })
        : describeFindings(
            findings,
            `No known fault in ${counted(lines, "line")}. Some faults show only in the other engine's log.`,
          ),
    );
    return exitCodeFor(findings);
  },
};

/** A UTF-16 or compressed log would pass for a clean one. Stray bytes and the zeros that rotation leaves are fine. */
function isUnreadable(start: string): boolean {
  return (start.match(/\ufffd|[^\0]\0/g)?.length ?? 0) > start.length / 5;
}

async function* textOf(path: string): AsyncGenerator<string> {
  const name = path === "-" ? "Standard input" : path;
  let isFirst = true;
  try {
    for await (const chunk of (path === "-" ? process.stdin : createReadStream(path)).setEncoding("utf8")) {
      if (isFirst && isUnreadable(chunk.slice(0, 1024))) {
        throw new ConfigError(
          `${name} is not UTF-8 text. Save it as UTF-8, or unpack it if it is compressed.`,
        );
      }
      isFirst = false;
      yield chunk;
    }
  } catch (error) {
    if (error instanceof ConfigError) throw error;
    throw new ConfigError(
      `explain: ${name} cannot be read (${(error as NodeJS.ErrnoException).code}). Check the path.`,
    );
  }
}
