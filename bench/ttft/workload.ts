// Turns a Mooncake-format trace into timed requests and a fleet that they load to a given degree.

import { readFileSync } from "node:fs";
import { blockTokens, type PromptBlocks } from "./block-cache.ts";
import { type EngineShape, standardEngine } from "./prefill-model.ts";
import { inWholeIds } from "./prompts.ts";

export interface TracedRequest extends PromptBlocks {
  /** In simulated milliseconds. */
  readonly at: number;
  /** For the policies that need one. */
  readonly session: string;
}

/** Policies are tuned on the first third of a trace, and reported on the rest. */
export function readTrace(path: string, part: string): TracedRequest[] {
  const requests = readFileSync(path, "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line))
    .map(({ timestamp, input_length, hash_ids }) => ({
      at: timestamp,
      tokens: input_length,
      blocks: hash_ids,
      // A trace has no sessions, but the block after the common first one tells its conversations apart.
      session: String(hash_ids[1] ?? hash_ids[0]),
    }));
  const third = Math.floor(requests.length / 3);
  return { tuning: requests.slice(0, third), report: requests.slice(third), all: requests }[part];
}

interface Scenario {
  /** `fresh` gives ids that no other prompt has. */
  prompt?(request: TracedRequest, fresh: (tokens: number) => number[]): PromptBlocks;
  /** Tokens of each prompt that do not count as load, since any router soon has them cached everywhere. */
  readonly freeTokens?: number;
  readonly slowEngines?: number;
}

const hotBlocks = Array.from({ length: 32 }, (_, block) => block);
const hotTokens = hotBlocks.length * blockTokens;

export const scenarios: Record<string, Scenario> = {
  trace: {},
  unshared: { prompt: ({ tokens }, fresh) => ({ tokens, blocks: fresh(tokens) }) },
  short: {
    prompt: ({ tokens }, fresh) => ({ tokens: 64 + (tokens % (blockTokens - 64)), blocks: fresh(1) }),
  },
  hot: {
    freeTokens: hotTokens,
    prompt({ tokens }, fresh) {
      const own = Math.ceil(tokens / 4);
      return { tokens: hotTokens + own, blocks: [...hotBlocks, ...fresh(own)] };
    },
  },
  slow: { slowEngines: 1 },
};

export interface Setup {
  readonly scenario: string;
  readonly engines: number;
  /** The work offered if nothing were cached, over what the fleet can do with full batches. */
  readonly load: number;
}

export interface Workload {
  readonly requests: TracedRequest[];
  readonly shapes: EngineShape[];
}

const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);
const tokensPerMs = ({ stepMs, batchTokens, tokensPerSecond }: EngineShape) =>
  1 / (stepMs / batchTokens + 1000 / tokensPerSecond);

export function workloadOf(trace: TracedRequest[], setup: Setup, shape = standardEngine): Workload {
  const { prompt = (request) => request, freeTokens = 0, slowEngines = 0 } = scenarios[setup.scenario];
  const halfSpeed = { ...shape, tokensPerSecond: shape.tokensPerSecond / 2, stepMs: shape.stepMs * 2 };
  const shapes = Array.from({ length: setup.engines }, (_, index) =>
    index < slowEngines ? halfSpeed : shape,
  );

  let nextBlock = hotBlocks.length;
  const fresh = (tokens: number) =>
    Array.from({ length: Math.ceil(tokens / blockTokens) }, () => nextBlock++);
  const prompts = trace.map((request) => inWholeIds(prompt(request, fresh)));
  const spanMs =
    sum(prompts.map(({ tokens }) => tokens - freeTokens)) / sum(shapes.map(tokensPerMs)) / setup.load;
  const stretch = spanMs / (trace.at(-1).at - trace[0].at);
  const requests = prompts.map((each, index) => ({
    ...trace[index],
    ...each,
    at: (trace[index].at - trace[0].at) * stretch,
  }));
  return { requests, shapes };
}
