// A router reads an engine's load from `/metrics`, so a guard passes that on.

import type { Services } from "../request/services.ts";

// The engine's series of its own process would clash with the guard's.
const enginesLine = /^(# \w+ )?(vllm|sglang):.*\n/gm;

/** Empty for a proxy that is no guard, and while the engine gives none. */
export async function guardedMetrics(
  { pools: [pool] }: Services,
  authorization: string | undefined,
): Promise<string> {
  const engine = pool?.options.isGuard ? pool.fleet.engines[0] : undefined;
  const reply = await engine?.connections.probe("/metrics", { authorization }).catch(() => {});
  return `${reply?.text}\n`.match(enginesLine)?.join("") ?? "";
}
