// What differs between the programs that engines run, whatever their connector.

import type { BodyIndex, Edits } from "../api/body-index.ts";
import { withTokenIds } from "../api/continuation.ts";
import type { GenerationApi, LegContent } from "../api/generation.ts";
import { vllmApis } from "../api/routes/registry.ts";
import { type TokenIdSupport, vllmTokenIds } from "./token-ids.ts";

export interface EngineServer {
  readonly apis: readonly GenerationApi[];
  /** Where a leg has its parameters. */
  readonly paramsAt: "kv_transfer_params" | "top level";
  /** Which engine's reply has the true count of cached tokens. */
  readonly cacheUsageFrom: "prefill" | "decode";
  readonly tokenIds: TokenIdSupport;
  /** Whether it leaves Claude Code's `x-anthropic-billing-header` line out of a prompt. */
  readonly dropsBillingLine?: true;
  /** A `stop_reason` with which an engine ends an answer that is not complete. */
  readonly cutShort?: { readonly stopReason: string; readonly message: string };
  /** The changes that make a leg of the caller's body. */
  edits(api: GenerationApi, body: BodyIndex, leg: LegContent): Edits;
  /** How much longer than usual a healthy engine's `/health` may take. `owner` is `owned_by` in its model list. */
  slowestHealthMs(owner: string | undefined): number;
  /** The name under which the engines list the model that a request asks for. */
  listedName(model: string): string | undefined;
}

export const vllm: EngineServer = {
  apis: vllmApis,
  paramsAt: "kv_transfer_params",
  cacheUsageFrom: "prefill",
  tokenIds: vllmTokenIds,
  dropsBillingLine: true,
  edits: (api, body, leg) => api.edits(body, leg),
  slowestHealthMs: () => 0,
  listedName: (model) => model,
};

/** All the changes that make a leg of the caller's body. */
export function legEdits(server: EngineServer, api: GenerationApi, body: BodyIndex, leg: LegContent): Edits {
  const edits = server.edits(api, body, leg);
  return api.layout && server.tokenIds.apis.includes(api) ? withTokenIds(edits, api.layout, leg) : edits;
}
