// The `doctor --this-host` command.

import { dialled } from "../address.ts";
import { engineUrl } from "../config/engines.ts";
import { readFlags } from "../config/flags.ts";
import { ConfigError } from "../config/layer.ts";
import { checkSettings } from "../config/load.ts";
import { optional, withDefault } from "../config/settings.ts";
import { choice, integer, onOff } from "../config/values.ts";
import { connectorNames } from "../connectors/registry.ts";
import { exitCodeFor } from "../doctor/finding.ts";
import { checkHost } from "../doctor/host/check.ts";
import { describeHost, hostAsJson } from "../doctor/host/describe.ts";
import { observeNetwork } from "../doctor/host/network.ts";
import { type EngineProcess, engineWithPid, findEngines } from "../doctor/host/processes.ts";
import { describeFindings, findingsAsJson } from "../doctor/report.ts";
import type { Command } from "./command.ts";

const table = {
  this_host: withDefault(onOff, "false", "Check the address that an engine on this host advertises"),
  peer: { ...engineUrl, help: "The engine on the other side of the link" },
  connector: optional(choice(connectorNames), "The engine's connector; otherwise its command line says"),
  pid: optional(integer(1, 2 ** 22, "PID"), "The engine's process; otherwise every engine is checked"),
  json: withDefault(onOff, "false", "Print the result as JSON"),
};

export const command: Command = {
  usage: `Usage: pd-proxy doctor --this-host --peer URL

Run on an engine's host. Lists the interfaces, the address that the engine advertises
and the one that faces the peer, and sends the peer nothing. Exits with 1 when there is an error.`,
  flags: table,

  async run(args) {
    const flags = readFlags(args, table);
    if (flags.operands.length > 0) {
      throw new ConfigError(
        `"${flags.operands[0]}" is not a flag's value. Give the other engine as --peer URL.`,
      );
    }
    const { peer, connector, pid, json } = checkSettings(table, flags);
    const processes = pid === undefined ? await findEngines() : [await namedEngine(pid)];
    const check = await checkHost(await observeNetwork(dialled(peer.host)), processes, connector);
    process.stdout.write(
      json
        ? findingsAsJson(check.findings, hostAsJson(check))
        : describeHost(check) +
            describeFindings(check.findings, "No fault in this host's addresses. Firewalls were not tested."),
    );
    return exitCodeFor(check.findings);
  },
};

async function namedEngine(pid: number): Promise<EngineProcess> {
  const engine = await engineWithPid(pid);
  if (engine) return engine;
  throw new ConfigError(`--pid ${pid} is no process here. Give the engine's, or leave the flag out.`);
}
