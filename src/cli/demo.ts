// The `demo` command.

import { ConfigError } from "../config/layer.ts";
import { configFlag, loadSettings } from "../config/load.ts";
import { loadSecrets } from "../config/secrets.ts";
import { loadServing, type ServeSettings } from "../config/serving.ts";
import { optional, settings as serveTable, withDefault } from "../config/settings.ts";
import { choice, integer } from "../config/values.ts";
import { connectorNames, createConnector } from "../connectors/registry.ts";
import { SimulatedEngine } from "../simulator/engine.ts";
import { modelName } from "../simulator/model.ts";
import type { Command } from "./command.ts";
import { faultNames, faults, showFault } from "./demo-faults.ts";
import { sendTraffic } from "./demo-traffic.ts";
import type { RunningProxy } from "./proxy.ts";
import { runProxy } from "./run.ts";

const table = {
  ...serveTable,
  connector: withDefault(choice(connectorNames), "moriio", serveTable.connector.help),
  admin_port: { ...serveTable.admin_port, help: "Port for the status page, if not a free one" },
};

const demoFlags = {
  fault: optional(choice(faultNames), `Shows a fault and its diagnosis: ${faultNames.join(", ")}`),
  traffic: optional(integer(0, 1000, "RATE"), "Sends the proxy this many requests a second"),
};

export const command: Command = {
  usage:
    "Usage: pd-proxy demo FLAGS\n\nServes on simulated engines, and prints its status page and requests to try. Takes the flags of serve.",
  flags: { ...demoFlags, config: configFlag, ...table },

  async run(args) {
    const demoTable = { ...table, ...demoFlags };
    const given = (await loadSettings(demoTable, args, process.env, ["keys"])).settings;
    const fault = faults[given.fault ?? ""];
    const connector = fault?.connector ?? given.connector;
    if (given.prefill.length + given.decode.length > 0) {
      throw new ConfigError(
        "The demo brings its own engines. Leave out --prefill and --decode, or run pd-proxy serve.",
      );
    }
    const engines = await Promise.all(
      (["prefill", "prefill", "decode", "decode"] as const).map((role, index) => {
        const options = { connector, mode: given.transfer_mode, role, pace: { prefillMs: 20, tokenMs: 15 } };
        return new SimulatedEngine({
          ...options,
          cachesPrefixes: Boolean(given.traffic),
          ...fault?.engine?.(role, index % 2),
        }).start();
      }),
    );
    const engineArgs = engines.flatMap(({ options: { role }, words }, index) => [
      `--${role}`,
      ...words,
      `name=${role}-${index % 2}`,
    ]);
    const pageArgs = given.admin_port === undefined ? ["--admin-port", "0"] : [];
    const load = () =>
      loadServing(demoTable, [...args, "--connector", connector, ...pageArgs, ...engineArgs], process.env);
    const serving = await load();
    const findings = fault && (await showFault(fault, serving, engines));
    const { settings } = serving;
    const key = settings.api_key[0] ?? serving.keys[0]?.secrets[0];
    return runProxy({
      settings,
      config: { serving, load },
      findings,
      // Simulated engines need no key, so there is none to lend.
      secrets: loadSecrets(settings, {}),
      onListening(proxy) {
        console.log(invitation(proxy, settings, key !== undefined));
        if (given.traffic) sendTraffic(proxy.url, given.traffic, key);
      },
    });
  },
};

function invitation(
  { url, adminUrl }: RunningProxy,
  { connector, admin_token }: ServeSettings,
  needsKey: boolean,
): string {
  const request = { model: modelName, messages: [{ role: "user", content: "Hello" }] };
  const key = needsKey ? ' -H "authorization: Bearer $KEY"' : "";
  const curl = (body: object) =>
    `  curl -gs ${url}/v1/chat/completions${key} -H 'content-type: application/json' -d '${JSON.stringify(body)}'`;
  return `
pd-proxy is serving simulated ${connector} engines at ${url}
Status page: ${adminUrl}/${admin_token ? " (any user name, and the admin token as the password)" : ""}

A good request:
${curl(request)}

A malformed one:
${curl({ ...request, kv_transfer_params: createConnector(connector).params.malformedExample })}
`;
}
