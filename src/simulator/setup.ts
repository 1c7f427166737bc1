// How a simulated engine is set up.

import type { Capacity } from "./core.ts";
import { ascendSide, layerwiseSide } from "./kv/ascend.ts";
import { mooncakeSide } from "./kv/mooncake.ts";
import { moriioSide } from "./kv/moriio.ts";
import { nixlSide } from "./kv/nixl.ts";
import { p2pNcclSide } from "./kv/p2p-nccl.ts";
import { sglangSide } from "./kv/sglang.ts";
import type { Site } from "./kv/side.ts";

export interface Pace {
  queueMs: number;
  prefillMs: number;
  tokenMs: number;
  /** What a prefill reports as prefix-cache hits. */
  cachedTokens: number;
}

export interface SimulatedEngineOptions extends Capacity {
  readonly connector: keyof typeof sides;
  readonly role: Site["role"];
  readonly mode?: "write" | "read";
  readonly host?: string;
  /** By name: `http` and the connector's own. Any that is left out is a free one. */
  readonly ports?: Readonly<Record<string, number>>;
  readonly ranks?: number;
  readonly contextLength?: number;
  readonly blockSize?: number;
  readonly version?: string;
  /** What `vllm:cache_config_info` says, where a model with Mamba layers leaves it stale. */
  readonly labelledBlockSize?: number;
  /** The address that it gives its peers, if not the one that it listens on. */
  readonly advertisedHost?: string;
  /** Kept across restarts. */
  readonly fixedEngineId?: string;
  /** Whether a repeated prompt counts as cached, and reuses the KV that it had then. */
  readonly cachesPrefixes?: boolean;
  /** What its chat template adds to the usual one. */
  readonly template?: string;
  /** Whether its model has Mamba layers, so that a prefill leg leaves out the prompt's last token. */
  readonly isHybrid?: boolean;
  /** Leaves out `/metrics`, and SGLang's `/v1/loads`. */
  readonly hidesMetrics?: boolean;
  readonly returnsRoutedExperts?: boolean;
  /** Whether a NIXL decode engine keeps each answer's KV for a next turn. */
  readonly isBidirectional?: boolean;
  /** How many of its ranks have registered with its Mooncake bootstrap server, if not all. */
  readonly listedRanks?: number;
  /** Serves `/server_info`, and vLLM's routes that pause it, put it to sleep and reset its cache. */
  readonly devMode?: boolean;
  /** The names of its one base model. */
  readonly models?: readonly string[];
  readonly adapters?: readonly string[];
  readonly storesResponses?: boolean;
  readonly apiKey?: string;
  /** How long unfetched KV is kept. */
  readonly holdMs?: number;
  readonly pace?: Partial<Pace>;
}

export const sides = {
  mooncake: mooncakeSide,
  moriio: moriioSide,
  nixl: (site: Site) => nixlSide(site, "pull"),
  "nixl-push": (site: Site) => nixlSide(site, "push"),
  ascend: ascendSide,
  "ascend-layerwise": layerwiseSide,
  "p2p-nccl": p2pNcclSide,
  sglang: sglangSide,
};

/** What lasts from one run of an engine to the next. */
export interface Setup {
  readonly options: SimulatedEngineOptions;
  readonly ports: Readonly<Record<string, number>>;
  readonly contextLength: number;
  readonly models: readonly string[];
  readonly adapters: readonly string[];
  readonly pace: Pace;
  readonly template: string | undefined;
  running: number;
}
