// The `serve` command.

import { configFlag } from "../config/load.ts";
import { loadSecrets } from "../config/secrets.ts";
import { loadServing } from "../config/serving.ts";
import { settings as table } from "../config/settings.ts";
import type { Command } from "./command.ts";
import { runProxy } from "./run.ts";

export const command: Command = {
  usage: `pd-proxy: the front door for disaggregated vLLM serving

Usage:
  pd-proxy [serve] FLAGS     Serve; takes the flags of mooncake_connector_proxy.py
  pd-proxy demo FLAGS        Serve on simulated engines
  pd-proxy guard FLAGS       Check another router's legs in front of one engine
  pd-proxy validate FLAGS    Check a request or its kv_transfer_params offline
  pd-proxy doctor FLAGS      Check a deployment, or an engine's host
  pd-proxy explain [FILE]    Name the cause and the fix from an engine's log

Examples:
  pd-proxy --prefill http://192.0.2.10:8010 8998 --decode http://192.0.2.20:8020
  pd-proxy --connector nixl --prefill 192.0.2.10:8010 --decode 192.0.2.20:8020
  pd-proxy --connector moriio --registration-port 36367
  pd-proxy --config pd-proxy.yaml

Each flag is also a variable (PD_PROXY_MAX_BODY_SIZE) and a key of the file (max_body_size).`,
  flags: { config: configFlag, ...table },

  async run(args) {
    const load = () => loadServing(table, args, process.env);
    const serving = await load();
    return runProxy({
      settings: serving.settings,
      config: { serving, load },
      secrets: loadSecrets(serving.settings, process.env, serving.keys.length > 0),
    });
  },
};
