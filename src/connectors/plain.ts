// The connector of a pool whose engines each serve a request alone. They may be vLLM's or SGLang's.

import { generationApis } from "../api/routes/registry.ts";
import type { Connector } from "./connector.ts";
import { anySizes } from "./deployment.ts";
import { vllmHostRule } from "./host-rule.ts";
import { vllm } from "./server.ts";
import { sglang } from "./sglang.ts";

export const plain: Connector = {
  name: "plain",
  server: {
    ...vllm,
    apis: generationApis,
    slowestHealthMs: (owner) => (owner === "sglang" ? sglang.server : vllm).slowestHealthMs(owner),
  },
  params: { tables: { prefill: {}, decode: {}, peer: {} }, knownKeys: [], malformedExample: {} },
  order: { kind: "plain" },
  kv: {
    hold: () => ({ seconds: 0, lateRead: "its KV" }),
    match: { by: "params" },
    receiver: "any",
    onFailure: "error",
    servesAlone: true,
    unsplittable: () => undefined,
  },
  deployment: {
    classes: [],
    settingKeys: ["dp_size"],
    host: vllmHostRule,
    agreement: { tpSize: anySizes, blockSize: anySizes },
    linkFault: "link_unverified",
    fixes: { silentDecode: "", loopback: "" },
    advertised: () => ({}),
  },
};
