// Reads an engine's `/server_info`. Only chosen values are kept, since it holds keys.

import { z } from "zod";
import type { Connector } from "./connector.ts";
import type { TransferMode } from "./deployment.ts";
import type { Role } from "./peer.ts";
import { type ConnectorName, connectorRunBy } from "./registry.ts";

/** vLLM has the route only in its development mode, so any of these may be unknown. */
export interface ServerInfo {
  readonly version: string | undefined;
  readonly role: Role | "both" | undefined;
  readonly connector: ConnectorName | "none" | undefined;
  readonly mode: TransferMode | undefined;
  readonly dtype: string | undefined;
  readonly cacheDtype: string | undefined;
  readonly tpSize: number | undefined;
  readonly blockSize: number | undefined;
  readonly bootstrapPort: number | undefined;
  readonly holdSeconds: number | undefined;
  readonly pinsAnswers: boolean;
}

const text = z.string().max(200).optional().catch(undefined);
const count = z.int().min(1).optional().catch(undefined);
const seconds = z.coerce.number().positive().optional().catch(undefined);
const section = <Shape extends z.ZodRawShape>(shape: Shape) =>
  z.looseObject(shape).nullish().catch(undefined);

const schema = z
  .object({
    vllm_config: section({
      kv_transfer_config: section({
        kv_connector: text,
        kv_role: text,
        kv_connector_module_path: text,
        kv_connector_extra_config: section({}),
      }),
      model_config: section({ dtype: text }),
      parallel_config: section({ tensor_parallel_size: count }),
    }),
    vllm_env: section({}),
    disaggregation_mode: text,
    disaggregation_bootstrap_port: count,
    page_size: count,
    kv_cache_dtype: text,
    dtype: text,
    tp_size: count,
    version: text,
  })
  .catch({});

const roles: Readonly<Record<string, ServerInfo["role"]>> = {
  kv_producer: "prefill",
  kv_consumer: "decode",
  kv_both: "both",
  prefill: "prefill",
  decode: "decode",
};

const isOn = (value: unknown) => /^(true|1)$/i.test(String(value));

export function readServerInfo(
  json: unknown,
  { deployment: { holdSettings = [] }, kv }: Connector,
): ServerInfo {
  const info = schema.parse(json);
  const { kv_transfer_config: transfer, model_config, parallel_config } = info.vllm_config ?? {};
  const extra = transfer?.kv_connector_extra_config ?? {};
  const server = info.disaggregation_mode ? "sglang" : "vllm";
  const hasNone = transfer === null || info.disaggregation_mode === "null";
  const classes = [transfer?.kv_connector ?? ""];
  return {
    version: info.version,
    role: roles[transfer?.kv_role ?? info.disaggregation_mode ?? ""],
    connector: hasNone ? "none" : connectorRunBy(server, classes, transfer?.kv_connector_module_path),
    mode: extra.read_mode === undefined ? undefined : isOn(extra.read_mode) ? "read" : "write",
    dtype: model_config?.dtype ?? info.dtype,
    cacheDtype: info.kv_cache_dtype,
    tpSize: parallel_config?.tensor_parallel_size ?? info.tp_size,
    blockSize: info.page_size,
    bootstrapPort: info.disaggregation_bootstrap_port,
    holdSeconds: holdSettings.map((key) => seconds.parse(extra[key] ?? info.vllm_env?.[key])).find(Boolean),
    pinsAnswers: kv.showsPinnedAnswer !== undefined && isOn(extra.bidirectional_kv_xfer),
  };
}
