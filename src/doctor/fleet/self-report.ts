// What an engine says about itself, at `/version`, `/server_info` and `/metrics`.

import { z } from "zod";
import { does } from "../../connectors/releases.ts";
import { readServerInfo, type ServerInfo } from "../../connectors/server-info.ts";
import { parseVersion } from "../../connectors/versions.ts";
import { exactly } from "../../fleet/block-size.ts";
import type { Engine } from "../../fleet/engine.ts";
import { EngineMetrics } from "../../fleet/engine-metrics.ts";
import type { ProbeDeps } from "../probe-request.ts";

export interface SelfReport extends ServerInfo {
  readonly isHybrid: boolean;
  readonly metrics: EngineMetrics | undefined;
}

/** vLLM's first answer at `/server_info` waits for `collect_env`, which lists every installed package. */
const collectingEnvironmentMs = 20_000;

/** Builds that cannot be dated show by another label that theirs is sound. */
function isLabelSound(version: string | undefined, labels: Readonly<Record<string, unknown>>): boolean {
  const numbers = parseVersion(version);
  return numbers ? !does("staleBlockLabel", numbers) : "kv_cache_size_tokens" in labels;
}

/** Also notes the block size and the hold that the engine states, and whether it pins its answers. */
export async function readSelfReport(
  { authorization, pool }: ProbeDeps,
  engine: Engine,
): Promise<SelfReport> {
  const { blockSize } = engine;
  const get = async (path: string, extraMs = 0) => {
    const reply = await engine.connections.probe(path, { authorization, extraMs }).catch(() => {});
    return readServerInfo(reply?.status === 200 ? reply.json : {}, pool.connector);
  };
  const [{ version: released }, metrics] = await Promise.all([
    get("/version"),
    EngineMetrics.of(engine, authorization),
  ]);
  const info = await get("/server_info?config_format=json", released ? collectingEnvironmentMs : 0);
  const version = released ?? info.version;
  const { labels = {} } = metrics?.samples("vllm:cache_config_info")[0] ?? {};
  const labelled = z.int().min(1).safeParse(Number(labels.block_size)).data;
  if (labelled)
    blockSize.metric = exactly(labelled, isLabelSound(version, labels) ? "metric" : "doubtful_metric");
  if (info.blockSize) blockSize.stated = exactly(info.blockSize, "server_info");
  engine.statedHoldMs = info.holdSeconds && 1000 * info.holdSeconds;
  if (engine.role === "decode" && info.pinsAnswers) {
    engine.report("decode_pins_answers", "its /server_info has bidirectional_kv_xfer on");
  }
  return {
    ...info,
    version,
    cacheDtype: labels.cache_dtype ?? info.cacheDtype,
    tpSize: info.tpSize ?? engine.settings.tp_size,
    isHybrid: (labels.mamba_block_size ?? "None") !== "None",
    metrics,
  };
}
