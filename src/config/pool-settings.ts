// The keys of one pool in the file. All but its name and its plain engines are top-level settings too.

import type { EngineRole } from "../connectors/peer.ts";
import type { Loaded } from "./load.ts";
import { settings } from "./settings.ts";
import { engineName } from "./values.ts";

export const splitEngineKeys = [
  "prefill",
  "decode",
  "prefill_dns",
  "decode_dns",
  "prefill_selector",
  "decode_selector",
  "registration_port",
] as const;
/** Those whose right value depends on the connector. */
export const connectorKeys = [
  "connector",
  "transfer_mode",
  "dispatch",
  "kv_hold_timeout",
  "fallback",
  "local_prefill_below",
  "probe",
  "trust_transfers",
] as const;
export const sharedPoolKeys = [
  "policy",
  "skip_link_checks",
  "namespace",
  "dns_interval",
  "registration_host",
  "registration_allow",
  "registration_ttl",
] as const;

const keys = [...connectorKeys, ...splitEngineKeys, ...sharedPoolKeys];

export const poolSettings = {
  name: { ...engineName, help: "Its name in logs, metrics and the admin API" },
  engines: { ...settings.decode, help: "Plain engines, each of which serves a request alone" },
  engines_dns: { ...settings.decode_dns, help: "Names whose every address is a plain engine" },
  engines_selector: {
    ...settings.decode_selector,
    help: "Kubernetes label selector of the plain engines' pods",
  },
  ...(Object.fromEntries(keys.map((key) => [key, settings[key]])) as Pick<
    typeof settings,
    (typeof keys)[number]
  >),
};

export type PoolSettings = Loaded<typeof poolSettings>;

/** The key that lists a role's engines. With `_dns` or `_selector` after it, it discovers them. */
export const keyOfRole = (role: EngineRole) => (role === "plain" ? "engines" : role);
