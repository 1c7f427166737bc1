// What to write here in place of a flag or a value of vllm-router or sglang-router.

const use = (ours: string) => `Use ${ours}.`;
const drop = (why: string) => `Remove it: ${why}.`;

/** Each pattern is a whole flag without its dashes. The first that fits counts. */
const flags: readonly (readonly [string, string])[] = [
  ["kv-connector", use("--connector")],
  ["vllm-pd-disaggregation", use("--connector nixl, or what --kv-connector names")],
  ["pd-disaggregation|backend", use("--connector sglang, or the connector that the engines run")],
  ["worker-urls|enable-igw|pd-pair", use("--prefill and --decode, or pools in a --config file")],
  ["(prefill|decode)-policy|assignment-mode", use("--policy, which chooses both engines")],
  ["((prefill|decode|kv-aware)-)?session-affinity.*|max-idle-secs", use("--policy sticky")],
  ["pd-bypass-.*", use("--local-prefill-below")],
  [
    "intra-node-data-parallel-size|dp-aware",
    use("dp_size=N after each engine's URL in --prefill and --decode"),
  ],
  ["vllm-discovery-address", use("--registration-port and --registration-host")],
  ["service-discovery-namespace", use("--namespace")],
  ["service-discovery-port", use("the pod annotation pd-proxy/port")],
  ["service-discovery|selector", use("--prefill-selector and --decode-selector")],
  ["prometheus-(host|port)", use("--admin-host and --admin-port; /metrics is on --port too")],
  ["request-timeout-secs", use("--request-timeout")],
  ["queue-timeout-secs", use("--queue-timeout")],
  ["sse-forward-stall-timeout-secs", use("--idle-timeout")],
  ["shutdown-grace-period-secs", use("--drain-timeout")],
  ["max-concurrent-requests|rate-limit-tokens-per-second", use("--max-in-flight")],
  ["queue-size", use("--max-queued")],
  ["max-payload-size", use("--max-body-size")],
  ["cors-allowed-origins", use("--cors-origin, once for each")],
  ["tls-cert-path", use("--tls-cert")],
  ["tls-key-path", use("--tls-key")],
  ["ca-cert-paths", use("--engine-ca")],
  ["control-plane-.*|jwt-.*", use("--admin-token")],
  ["enable-trace|otlp-traces-endpoint", use("the variable OTEL_EXPORTER_OTLP_ENDPOINT")],
  ["log-dir", drop("the log goes to standard output")],
  ["retry-.*|disable-retries", drop("a request gets up to three attempts, each at once")],
  [
    "cb-.*|disable-(circuit-breaker|health-check)|health-.*|worker-(startup|canary)-.*",
    drop("engines are checked twice a second, and each is used while it is healthy"),
  ],
  [
    "cache-threshold|balance-.*|bucket-.*|eviction-.*|max-tree-size|router-temperature|kv-(penalty|aware|event|hybrid)-.*|" +
      "(pd-kv|mooncake-store)-events|prefix-preparation-.*|(enable-)?program-scheduling.*",
    drop("the default --policy, lowest_ttft, weighs cached prefixes against load and needs no tuning"),
  ],
  [
    "model-path|tokenizer-.*|chat-template|(reasoning|tool-call)-parser|mcp-config-path|history-backend|" +
      "(oracle|postgres|redis)-.*",
    drop("the engines render, parse and store"),
  ],
  [
    "mini-lb|epd-config|wasm-.*|allow-plaintext-grpc-.*|client-(cert|key)-path|listen-backlog|request-id-headers|" +
      "worker-metric-label|prometheus-duration-buckets",
    drop("pd-proxy has no such setting"),
  ],
];

/** Undefined for a flag that neither router has. */
export function insteadOfFlag(name: string): string | undefined {
  return flags.find(([pattern]) => new RegExp(`^(${pattern})$`).test(name))?.[1];
}

const policies = {
  lowest_ttft: ["cache_aware", "kv_aware", "prefix_hash", "bucket"],
  least_load: ["power_of_two"],
  round_robin: ["random"],
  sticky: ["consistent_hash", "consistent_hashing", "sticky_least_loaded", "manual"],
};

/** Our policy that does the work of one of theirs. */
export function insteadOfPolicy(name: unknown): string | undefined {
  return Object.entries(policies).find(([, theirs]) => theirs.includes(String(name)))?.[0];
}
