// What an engine's command line says. Only these few values are kept, since the rest may hold keys.

import { basename } from "node:path";
import type { ConnectorName } from "../../connectors/registry.ts";
import { connectorRunBy } from "../../connectors/registry.ts";

export interface Launch {
  readonly connector: ConnectorName | undefined;
  readonly isDecode: boolean;
  readonly isPrefill: boolean;
  readonly port: number;
  /** MoRIIO's `host_ip`, from the extra config. */
  readonly hostIp: string | undefined;
}

export const isPython = ([program = ""]: readonly string[]): boolean =>
  /^python[\d.]*$/.test(basename(program));

/** Wrappers such as `sudo` and `docker run` carry the same words, but other variables. */
function serverIn(words: readonly string[]): "vllm" | "sglang" | undefined {
  const own = isPython(words) ? words.slice(1).filter((word) => !word.startsWith("-")) : words;
  const [program = "", subcommand = ""] = own;
  const launcher = `${basename(program)} ${subcommand}`;
  if (/^(vllm serve$|vllm\.entrypoints\.|dynamo\.vllm )/.test(launcher)) return "vllm";
  return /^(sglang serve$|sglang\.launch_server |dynamo\.sglang )/.test(launcher) ? "sglang" : undefined;
}

export const isServer = (words: readonly string[]): boolean => serverIn(words) !== undefined;

export function readLaunch(words: readonly string[]): Launch {
  const text = words.join(" ");
  // One pattern reads JSON, `--kv-transfer-config.KEY VALUE` and the children of a MultiConnector.
  const valuesOf = (key: string) =>
    [...text.matchAll(new RegExp(`[".]${key}(?:"\\s*:\\s*"|[ =])([^"\\s]*)`, "g"))].map(
      ([, value = ""]) => value,
    );
  return {
    connector: connectorRunBy(serverIn(words), valuesOf("kv[_-]connector"), /vllm_ascend\./.exec(text)?.[0]),
    isDecode: valuesOf("kv[_-]role")[0] === "kv_consumer",
    isPrefill: valuesOf("kv[_-]role")[0] === "kv_producer",
    port: Number(/ --port[ =](\d+)/.exec(text)?.[1] ?? 8000),
    hostIp: valuesOf("host_ip")[0] || undefined,
  };
}
