// What an engine says about itself. Only chosen values are kept, since `/server_info` holds keys.

import { z } from "zod";
import type { Role } from "../../connectors/connector.ts";
import { isBefore, parseVersion } from "../../connectors/versions.ts";
import { exactly } from "../../fleet/block-size.ts";
import type { Engine } from "../../fleet/engine.ts";
import { EngineMetrics } from "../../fleet/engine-metrics.ts";
import { probe } from "../../fleet/probe.ts";
import { type ConnectorFamily, connectorsByClass } from "../host/connectors.ts";
import type { Examiner } from "../links/ask.ts";

export interface SelfReport {
  readonly version?: string | undefined;
  /** These three are known only from `/server_info`, which vLLM has in its development mode. */
  readonly role?: Role | "both" | undefined;
  readonly connector?: ConnectorFamily | "none" | undefined;
  readonly readsKv?: boolean | undefined;
  readonly dtype?: string | undefined;
  readonly cacheDtype?: string | undefined;
  readonly tpSize?: number | undefined;
  readonly bootstrapPort?: number | undefined;
  readonly isHybrid: boolean;
  readonly metrics: EngineMetrics | undefined;
}

/** vLLM's first answer at `/server_info` waits for `collect_env`, which lists every installed package. */
const collectingEnvironmentMs = 20_000;

const text = z.string().max(200).optional().catch(undefined);
const count = z.int().min(1).optional().catch(undefined);
const seconds = z.coerce.number().positive().optional().catch(undefined);
const section = <Shape extends z.ZodRawShape>(shape: Shape) => z.object(shape).nullish().catch(undefined);

const serverInfo = z
  .object({
    vllm_config: section({
      kv_transfer_config: section({
        kv_connector: text,
        kv_role: text,
        kv_connector_module_path: text,
        kv_connector_extra_config: section({
          read_mode: z.unknown().optional(),
          bidirectional_kv_xfer: z.unknown().optional(),
          kv_lease_duration: seconds,
          defer_timeout: seconds,
        }),
      }),
      model_config: section({ dtype: text }),
      parallel_config: section({ tensor_parallel_size: count }),
    }),
    vllm_env: section({ VLLM_MOONCAKE_ABORT_REQUEST_TIMEOUT: seconds }),
    disaggregation_mode: text,
    disaggregation_bootstrap_port: count,
    page_size: count,
    kv_cache_dtype: text,
    dtype: text,
    tp_size: count,
    version: text,
  })
  .catch({});

const roles: Readonly<Record<string, SelfReport["role"]>> = {
  kv_producer: "prefill",
  kv_consumer: "decode",
  kv_both: "both",
  prefill: "prefill",
  decode: "decode",
};

function connectorIn({
  vllm_config,
  disaggregation_mode,
}: z.infer<typeof serverInfo>): SelfReport["connector"] {
  if (disaggregation_mode) return disaggregation_mode === "null" ? "none" : "sglang";
  const transfer = vllm_config?.kv_transfer_config;
  if (transfer === null) return "none";
  const named = connectorsByClass.get(transfer?.kv_connector ?? "");
  // Old Ascend scripts load their own class under the name of vLLM's.
  return named === "mooncake" && transfer?.kv_connector_module_path?.includes("ascend") ? "ascend" : named;
}

/** The label is stale on vLLM 0.18 to 0.22. Builds that cannot be dated show the fix by another label. */
function isLabelSound(version: string | undefined, labels: Readonly<Record<string, unknown>>): boolean {
  const numbers = parseVersion(version);
  return numbers
    ? isBefore(numbers, [0, 18]) || !isBefore(numbers, [0, 23])
    : "kv_cache_size_tokens" in labels;
}

const isOn = (value: unknown) => /^(true|1)$/i.test(String(value));

function holdSecondsIn(
  { vllm_config, vllm_env }: z.infer<typeof serverInfo>,
  connector: string,
): number | undefined {
  const extra = vllm_config?.kv_transfer_config?.kv_connector_extra_config;
  if (connector.startsWith("nixl")) return extra?.kv_lease_duration;
  if (connector === "moriio") return extra?.defer_timeout;
  return connector === "mooncake" || connector === "ascend"
    ? vllm_env?.VLLM_MOONCAKE_ABORT_REQUEST_TIMEOUT
    : undefined;
}

/** Also notes the block size and the hold that the engine states, and whether it pins its answers. */
export async function readSelfReport(
  { authorization, services }: Examiner,
  engine: Engine,
): Promise<SelfReport> {
  const { blockSize } = engine;
  const get = async (path: string, extraMs = 0) => {
    const reply = await probe(engine.pool, new URL(engine.url + path), authorization, extraMs).catch(
      () => {},
    );
    return serverInfo.parse(reply?.status === 200 ? reply.json : {});
  };
  const [{ version: released }, metrics] = await Promise.all([
    get("/version"),
    EngineMetrics.of(engine, authorization),
  ]);
  const info = await get("/server_info?config_format=json", released ? collectingEnvironmentMs : 0);
  const version = released ?? info.version;
  const { labels = {} } = metrics?.samples("vllm:cache_config_info")[0] ?? {};
  const labelled = count.parse(Number(labels.block_size));
  if (labelled)
    blockSize.metric = exactly(labelled, isLabelSound(version, labels) ? "metric" : "doubtful_metric");
  if (info.page_size) blockSize.stated = exactly(info.page_size, "server_info");
  const { kv_transfer_config: transfer, model_config, parallel_config } = info.vllm_config ?? {};
  const { read_mode: readMode, bidirectional_kv_xfer } = transfer?.kv_connector_extra_config ?? {};
  const holdSeconds = holdSecondsIn(info, services.connector.name);
  engine.statedHoldMs = holdSeconds && 1000 * holdSeconds;
  if (engine.role === "decode" && services.connector.showsPinnedAnswer && isOn(bidirectional_kv_xfer)) {
    engine.report("decode_pins_answers", "its /server_info has bidirectional_kv_xfer on");
  }
  return {
    version,
    role: roles[transfer?.kv_role ?? info.disaggregation_mode ?? ""],
    connector: connectorIn(info),
    readsKv: readMode === undefined ? undefined : isOn(readMode),
    dtype: model_config?.dtype ?? info.dtype,
    cacheDtype: labels.cache_dtype ?? info.kv_cache_dtype,
    tpSize: parallel_config?.tensor_parallel_size ?? info.tp_size ?? engine.settings.tp_size,
    bootstrapPort: info.disaggregation_bootstrap_port,
    isHybrid: (labels.mamba_block_size ?? "None") !== "None",
    metrics,
  };
}
