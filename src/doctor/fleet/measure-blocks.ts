// Finds an engine's block size by experiment, where its metric cannot be trusted.

import { randomInt } from "node:crypto";
import { type BlockSize, describeSize, exactly } from "../../fleet/block-size.ts";
import type { Engine, Rank } from "../../fleet/engine.ts";
import type { Link } from "../../fleet/links.ts";
import { type Finding, finding } from "../finding.ts";
import type { ProbeDeps } from "../probe-request.ts";
import { ProbeRequest } from "../probe-request.ts";
import type { SelfReport } from "./self-report.ts";

const longestPrompt = 16_384;
const mostRounds = 8;
const goodEnough = 1.05;

// Ids that any vocabulary has, and that are no special tokens.
const freshTokens = (length: number) => Array.from({ length }, () => randomInt(300, 1000));

const roomIn = (...engines: Engine[]) =>
  Math.min(longestPrompt, ...engines.map(({ models }) => (models.contextLength ?? 4096) - 2));

const isKnown = (size: BlockSize | undefined) =>
  size !== undefined && size.source !== "doubtful_metric" && size.max <= goodEnough * size.min;

/** Each prompt ends where a block would if the size were in the middle of its range, so its ids halve the range. */
async function countIds(deps: ProbeDeps, { prefill, decode }: Link, deadline: number): Promise<void> {
  const ranks = { prefill: prefill.ranks[0] as Rank, decode: decode.ranks[0] as Rank };
  const model = prefill.models.sharedBase(decode.models);
  const room = roomIn(prefill, decode);
  for (let round = 0; round < mostRounds && !isKnown(prefill.blockSize.best); round++) {
    const { counted } = prefill.blockSize;
    if (!counted) return;
    const middle = Number.isFinite(counted.max)
      ? Math.floor((counted.min + counted.max) / 2)
      : 4 * counted.min;
    const length = Math.min(room, middle * Math.max(1, Math.min(16, Math.floor(room / middle))));
    if (
      (await new ProbeRequest(deps, ranks, { model, prompt: freshTokens(length), tokens: 1 }).until(deadline))
        .kind
    )
      return;
  }
}

/** A repeated prompt hits the cache in whole blocks and never in its last token, so its own hit misses by one. */
async function countCacheHits(deps: ProbeDeps, engine: Engine, deadline: number): Promise<void> {
  const model = engine.models.baseId;
  const hitsOn = async (prompt: number[]) => {
    const outcome = await new ProbeRequest(deps, engine.ranks[0] as Rank, { model, prompt, tokens: 1 }).until(
      deadline,
    );
    return outcome.kind ? undefined : outcome.output.cachedTokens;
  };
  for (const length of new Set([Math.min(2200, roomIn(engine)), roomIn(engine)])) {
    const prompt = freshTokens(length);
    if ((await hitsOn(prompt)) !== 0) return;
    const whole = await hitsOn(prompt);
    if (!whole) continue;
    const oneLess = await hitsOn(prompt.slice(0, whole));
    if (oneLess !== undefined && oneLess < whole)
      engine.blockSize.stated = exactly(gcd(whole, oneLess), "cached_tokens");
    return;
  }
}

const gcd = (one: number, other: number): number => (other === 0 ? one : gcd(other, one % other));

/** `link` is one of the engine's that works. */
export async function measureBlocks(
  deps: ProbeDeps,
  engine: Engine,
  link: Link | undefined,
  deadline: number,
) {
  const { blockSize } = engine;
  const isInDoubt = () => blockSize.metric !== undefined && !isKnown(blockSize.best);
  if (isInDoubt() && link?.prefill === engine) await countIds(deps, link, deadline);
  if (isInDoubt() && deps.pool.connector.kv.servesAlone) await countCacheHits(deps, engine, deadline);
}

export const sourceNames: Readonly<Record<BlockSize["source"], string>> = {
  engine_reply: "its remote_block_size",
  server_info: "its page_size",
  block_ids: "the block ids in its replies",
  cached_tokens: "the cached_tokens of a repeated prompt",
  metric: "vllm:cache_config_info",
  doubtful_metric: "vllm:cache_config_info, which may be stale",
};

export function blockSizeFindings({ name, blockSize }: Engine, { version, isHybrid }: SelfReport): Finding[] {
  const { best, metric, isMetricStale } = blockSize;
  if (!best || !metric) return [];
  const label = `vllm:cache_config_info says block_size="${metric.min}"${isHybrid ? ", for a model with Mamba layers" : ""}`;
  if (isMetricStale) {
    const facts = { value: describeSize(best), source: sourceNames[best.source], version };
    return [finding("block_size_metric_stale", facts, { engine: name, evidence: [label] })];
  }
  if (best.source !== "doubtful_metric") return [];
  const evidence = [
    label,
    "it could not be measured; that takes prefix caching and --enable-prompt-tokens-details",
  ];
  return [
    finding(
      "block_size_metric_doubtful",
      {},
      { engine: name, evidence, severity: isHybrid ? "warning" : "note" },
    ),
  ];
}
