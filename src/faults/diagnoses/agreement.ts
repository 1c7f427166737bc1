// What the two engines must agree on, and what they say about their block size.

import { aside, type DiagnosisKinds, type Facts, perServer } from "./kind.ts";

const trueSize = ({ value, source = "the engine" }: Facts) =>
  value
    ? `The true block size is ${value} tokens, according to ${source}.`
    : "The engine chose its own block size.";
const useTrueSize = ({ value = "the true size" }: Facts) =>
  `Use ${value}, not the metric, wherever a router or a cache needs the block size. vLLM 0.23.0 and later report it correctly.`;

export const agreementFaults = {
  nixl_engines_differ: {
    severity: "error",
    cause: "The engines differ in vLLM version, model path, dtype, attention backend or KV cache dtype.",
    fix: "Start both from one image with the same values. The model's name or path must be spelled identically.",
  },
  block_sizes_differ: {
    severity: "error",
    cause: "The engines' block sizes differ in a way that the connector cannot convert.",
    fix: (facts) =>
      `Give both the same ${perServer(facts, "--block-size", "--page-size")}. A hybrid model also needs the same tensor parallelism and dtypes, which set its size.`,
  },
  kv_shapes_differ: {
    severity: "error",
    cause: "The engines' KV caches have different shapes or dtypes.",
    fix: "Give both the same version, model, --dtype, --kv-cache-dtype, block size and speculative decoding.",
  },
  kv_layouts_differ: {
    severity: "error",
    cause: "The engines lay their KV caches out differently.",
    fix: "Give both the same attention backend and VLLM_KV_CACHE_LAYOUT.",
  },
  block_counts_differ: {
    severity: "error",
    isSymptom: true,
    cause:
      "The engines count different numbers of blocks for one request, as when they render different prompts or have different block sizes.",
    fix: "Give both the same model, tokenizer, chat template and --block-size, and send the same prompt on both legs. `pd-proxy doctor` compares their prompts. If all agree, the connector miscounts.",
  },
  chat_templates_differ: {
    severity: "error",
    cause: ({ value }) =>
      `The engines render one chat as different prompts${aside(value)}, so its answer would be wrong.`,
    fix: "Give both the same --chat-template, --chat-template-content-format and --default-chat-template-kwargs.",
  },
  tokenizers_differ: {
    severity: "error",
    cause: ({ value }) =>
      `The engines make different tokens of one text${aside(value)}, so its answer would be wrong.`,
    fix: "Give both the same model, --tokenizer and --tokenizer-mode.",
  },
  tensor_parallelism_differs: {
    severity: "error",
    cause: "The connector cannot move KV between these tensor-parallel sizes.",
    fix: (facts) =>
      `Give both engines the same ${perServer(facts, "--tensor-parallel-size", "--tp-size and --dp-size")}.`,
  },
  connector_versions_differ: {
    severity: "error",
    cause: "The engine cannot decode its peer's handshake, as when they run different releases.",
    fix: "Start both from one image.",
  },
  engine_id_shared: {
    severity: "error",
    cause: "The prefill and decode engines have the same engine_id.",
    fix: "Give each its own engine_id in --kv-transfer-config, or leave it out.",
  },
  connector_unavailable: {
    severity: "error",
    cause: ({ value }) =>
      `This vLLM does not have the connector${aside(value)}. P2P NCCL was removed in 0.24.0.`,
    fix: "Correct kv_connector in --kv-transfer-config, or use another connector, such as NixlConnector.",
  },

  block_size_metric_stale: {
    severity: "warning",
    cause: (facts) =>
      `${trueSize(facts)} The block_size in vllm:cache_config_info is stale on this vLLM${aside(facts.version)}: it shows 16, or the value of --block-size.`,
    fix: useTrueSize,
  },
  block_size_metric_doubtful: {
    severity: "note",
    cause: (facts) =>
      `${trueSize(facts)} The block_size in vllm:cache_config_info may be stale, as it can be on vLLM 0.18 to 0.22.`,
    fix: useTrueSize,
  },
  block_size_known: {
    severity: "note",
    cause: (facts) =>
      `${trueSize(facts)} On this vLLM${aside(facts.version)}, vllm:cache_config_info is not stale.`,
    fix: "Nothing, if the other engine's size is the same.",
  },
} as const satisfies DiagnosisKinds;
