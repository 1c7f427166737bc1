// The `validate` command.

import { buffer } from "node:stream/consumers";
import { z } from "zod";
import { BodyIndex } from "../api/body-index.ts";
import { JsonSyntaxFault } from "../api/json-scanner.ts";
import { apiOf } from "../api/routes/registry.ts";
import { readFlags } from "../config/flags.ts";
import { ConfigError, readNamedFile } from "../config/layer.ts";
import { checkSettings, type Loaded } from "../config/load.ts";
import { optional, settings, withDefault } from "../config/settings.ts";
import { choice, onOff } from "../config/values.ts";
import { checkLegBody, legOf, paramsOfLeg } from "../connectors/check.ts";
import { parseParams } from "../connectors/params/parse.ts";
import { connectorNames, createConnector } from "../connectors/registry.ts";
import { parseVersion } from "../connectors/versions.ts";
import { Fault } from "../faults/fault.ts";
import { type Validation, validateKvTransferParams } from "../index.ts";
import type { Command } from "./command.ts";
import { jsonOfPythonDict } from "./python-dict.ts";

const table = {
  connector: { ...choice(connectorNames), help: settings.connector.help },
  leg: optional(choice(["prefill", "decode"]), "prefill or decode; otherwise the do_remote_* flags say"),
  transfer_mode: settings.transfer_mode,
  request_id: optional(
    { schema: z.string(), expected: "a string", placeholder: "ID" },
    "The leg's X-Request-Id, which may embed an address",
  ),
  engine_version: optional(
    {
      schema: z.string().regex(/^v?\d+\.\d+\.\d+/),
      expected: "a release such as 0.36.0",
      placeholder: "VERSION",
    },
    "The release of the engine that gets the leg, as its /version gives it",
  ),
  json: withDefault(onOff, "false", "Print the result as JSON"),
};

export const command: Command = {
  usage: `Usage: pd-proxy validate --connector NAME [FILE]

Checks a request body or bare kv_transfer_params, from FILE or standard input:
JSON, or a Python dict as an engine logs it. Exits with 1 when there is a problem.`,
  flags: table,

  async run(args) {
    const flags = readFlags(args, table);
    const options = checkSettings(table, flags);
    const [path = "-", extra] = flags.operands;
    if (extra) throw new ConfigError("validate checks one file at a time. Give only one.");
    const result = validate(
      path === "-" ? await buffer(process.stdin) : readNamedFile("validate", path),
      options,
    );
    process.stdout.write(
      options.json ? `${JSON.stringify(result, null, 2)}\n` : describe(result, options.connector),
    );
    return result.valid ? 0 : 1;
  },
};

function validate(written: Buffer, options: Loaded<typeof table>): Validation {
  const bytes = jsonOfPythonDict(written.toString()) ?? written;
  const {
    connector,
    transfer_mode: transferMode,
    request_id: requestId,
    engine_version: engineVersion,
  } = options;
  let { leg } = options;
  try {
    const input = new BodyIndex(bytes);
    const protocol = createConnector(connector, transferMode);
    const api = apiOf(input);
    const params = api ? paramsOfLeg(protocol, api, input) : parseParams(input.edited({}));
    leg ??= legOf(params);
    if (api) checkLegBody(protocol, api, input, { leg, requestId, version: parseVersion(engineVersion) });
    const bodyId = api && input.value("request_id");
    const id = requestId ?? (typeof bodyId === "string" ? bodyId : undefined);
    return validateKvTransferParams(params, { connector, leg, transferMode, requestId: id, engineVersion });
  } catch (error) {
    if (!(error instanceof Fault)) throw error;
    const message =
      error instanceof JsonSyntaxFault ? `${error.message} ${position(bytes, error.offset)}` : error.message;
    const unreadable = {
      path: "body",
      got: null,
      expected: "one JSON object in UTF-8",
      fix: message,
      message,
    };
    return {
      valid: false,
      leg: leg ?? null,
      problems: error.problems.length > 0 ? error.problems : [unreadable],
      warnings: [],
    };
  }
}

function position(bytes: Buffer, offset: number): string {
  if (bytes.includes(0)) return "The file has zero bytes, as UTF-16 does. Save it as UTF-8.";
  const lines = bytes.toString("utf8", 0, offset).split("\n");
  const found = JSON.stringify(bytes.toString("utf8", offset, offset + 12));
  return `That is line ${lines.length}, column ${(lines.at(-1)?.length ?? 0) + 1}, at ${found}.`;
}

function describe({ valid, leg, problems, warnings, stillNeeded }: Validation, connector: string): string {
  const subject = leg ? `${connector} ${leg} leg` : `${connector} peer address`;
  const lines = [
    valid ? `This is a sound ${subject}.` : `This ${subject} has ${problems.length} problem(s):`,
  ];
  lines.push(...problems.map(({ message }) => `  - ${message}`));
  lines.push(...warnings.map(({ message }) => `Warning: ${message}`));
  for (const [role, keys] of Object.entries(stillNeeded ?? {})) {
    lines.push(`A ${role} leg would also need: ${keys.join(", ")}.`);
  }
  return `${lines.join("\n")}\n`;
}
