// The `guard` command.

import { engines } from "../config/engines.ts";
import { ConfigError } from "../config/layer.ts";
import { checkSettings, configFlag, loadSettings } from "../config/load.ts";
import { poolSettings } from "../config/pool-settings.ts";
import { loadSecrets } from "../config/secrets.ts";
import { proxySettings } from "../config/settings.ts";
import { choice } from "../config/values.ts";
import { connectorNames, createConnector } from "../connectors/registry.ts";
import { toSpec } from "../fleet/discovery/merge.ts";
import { defaultPoolName } from "../pool/pool.ts";
import type { Command } from "./command.ts";
import { runProxy } from "./run.ts";

const {
  prefill: _prefill,
  decode: _decode,
  policy: _policy,
  dispatch: _dispatch,
  callback_url: _url,
  ...shared
} = proxySettings;
const table = {
  leg: { ...choice(["prefill", "decode"]), help: "The leg that the engine takes: prefill or decode" },
  engine: { ...engines, schema: engines.schema.default([]), help: "The engine to guard" },
  ...shared,
  connector: { ...choice(connectorNames), help: shared.connector.help },
};

export const command: Command = {
  usage: `Usage: pd-proxy guard --connector NAME --leg prefill|decode --engine URL

Stands between your own sidecar or router and one engine. Refuses a malformed leg,
and forwards a sound one unchanged.`,
  flags: { ...table, config: configFlag },

  async run(args) {
    const { settings } = await loadSettings(table, args, process.env);
    const [entry, ...others] = settings.engine;
    if (!entry || others.length > 0)
      throw new ConfigError("A guard stands in front of one engine. Give --engine URL once.");
    const { connector, transfer_mode, kv_hold_timeout, leg: role } = settings;
    const defaults = checkSettings(poolSettings, { values: { name: defaultPoolName }, locate: String });
    const pool = {
      label: undefined,
      connector: createConnector(connector, transfer_mode),
      roles: [role],
      settings: { ...defaults, policy: "least_load" as const, kv_hold_timeout },
      listings: [],
    };
    return runProxy({
      settings: { ...settings, callback_url: undefined },
      guarded: { pool, engine: { ...toSpec(role, { url: entry.url, name: entry.name }), role } },
      secrets: loadSecrets(settings, process.env),
    });
  },
};
