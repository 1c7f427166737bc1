// The package's exports: the proxy's checks, for people who keep their own sidecar.

import { checkParams, legOf } from "./connectors/check.ts";
import type { Connector } from "./connectors/connector.ts";
import type { TransferMode } from "./connectors/deployment.ts";
import { isParams } from "./connectors/params/parse.ts";
import { toJsonSchema } from "./connectors/params/table.ts";
import type { Role } from "./connectors/peer.ts";
import { type ConnectorName, connectorNames, createConnector } from "./connectors/registry.ts";
import { parseVersion } from "./connectors/versions.ts";
import type { Problem } from "./faults/problem.ts";

export type { ConnectorName, Problem, Role as Leg, TransferMode };

export interface SchemaOptions {
  readonly connector: ConnectorName;
  /** Without it, only a peer's address is required. `validateKvTransferParams` first asks the `do_remote_*` flags. */
  readonly leg?: Role;
  /** MoRIIO only. Default: `write`. */
  readonly transferMode?: TransferMode;
}

export interface ValidateOptions extends SchemaOptions {
  /** The leg's `X-Request-Id`, which may embed the peer's address. */
  readonly requestId?: string;
  /** The release of the engine that gets the leg, such as `0.36.0`. Without it, what only some cannot use is a warning. */
  readonly engineVersion?: string;
}

export interface Validation {
  readonly valid: boolean;
  /** Null when the parameters were checked as a peer's address. */
  readonly leg: Role | null;
  readonly problems: readonly Problem[];
  /** What the engine ignores or can get past, and what only some releases cannot use. */
  readonly warnings: readonly Problem[];
  /** For a peer's address: the keys that each leg would need besides. */
  readonly stillNeeded?: Readonly<Record<Role, readonly string[]>>;
}

/** Checks the value of `kv_transfer_params` and reports every problem at once. */
export function validateKvTransferParams(params: unknown, options: ValidateOptions): Validation {
  const connector = connectorFor(options);
  const leg = options.leg ?? legOf(params);
  const version = parseVersion(options.engineVersion);
  const { problems, warnings } = checkParams(connector, params, {
    leg,
    requestId: options.requestId,
    version,
  });
  const valid = problems.length === 0;
  if (leg) return { valid, leg, problems, warnings };
  const lacking = (role: Role) =>
    Object.entries(connector.params.tables[role])
      .filter(([key, { required }]) => required && !connector.params.tables.peer[key]?.required)
      .filter(([key]) => !isParams(params) || params[key] === undefined || params[key] === false)
      .map(([key]) => key);
  return {
    valid,
    leg: null,
    problems,
    warnings,
    stillNeeded: { prefill: lacking("prefill"), decode: lacking("decode") },
  };
}

/** The JSON Schema (draft 7) of each key. It does not cover the request id or rules between keys. */
export function kvTransferParamsJsonSchema(options: SchemaOptions): Record<string, unknown> {
  return toJsonSchema(connectorFor(options).params.tables[options.leg ?? "peer"]);
}

function connectorFor({ connector, leg, transferMode = "write" }: SchemaOptions): Connector {
  const name = oneOf("connector", connector, connectorNames);
  if (leg !== undefined && leg !== "prefill" && leg !== "decode")
    throw new TypeError("leg must be prefill or decode.");
  return createConnector(name, oneOf("transferMode", transferMode, ["write", "read"]));
}

function oneOf<Choice extends string>(option: string, value: string, choices: readonly Choice[]): Choice {
  const choice = choices.find((candidate) => candidate === String(value).toLowerCase());
  if (!choice) throw new TypeError(`${option} must be one of ${choices.join(", ")}.`);
  return choice;
}
