/** Every connector, in each of its modes. `refuses` marks those whose engines cannot take a request alone. */
export const variants = [
  { connector: "mooncake" },
  { connector: "nixl" },
  { connector: "moriio", mode: "write", refuses: true },
  { connector: "moriio", mode: "read", refuses: true },
  { connector: "nixl-push" },
  { connector: "ascend" },
  { connector: "ascend-layerwise", refuses: true },
  { connector: "p2p-nccl", refuses: true },
  { connector: "sglang", refuses: true },
  { connector: "mooncake", dispatch: "concurrent" },
  { connector: "moriio", mode: "write", dispatch: "concurrent", refuses: true },
].map((variant) => ({
  ...variant,
  label: [variant.connector, variant.mode, variant.dispatch].filter(Boolean).join(" "),
}));

/** `npm test` keeps to the two most used, to stay quick. `npm run test:thorough` takes them all. */
export const testedVariants = process.env.TEST_ALL_VARIANTS ? variants : variants.slice(0, 2);

/** One of each way in which sequential legs hand KV over and release it. */
export const sequentialVariants = testedVariants.slice(0, 4);

/** Pools that serve one model together, one for each order of legs. */
export const mixedPools = {
  label: "mixed pools",
  pools: [
    { connector: "nixl" },
    { connector: "mooncake" },
    { connector: "moriio", dispatch: "concurrent" },
    { connector: "ascend-layerwise" },
    { plain: 2 },
  ],
};

/** The routes that a connector splits. */
export function pathsOf(connector, mode = "write") {
  if (connector === "sglang")
    return ["/v1/chat/completions", "/v1/completions", "/generate", "/v1/responses", "/v1/messages"];
  const paths = ["/v1/chat/completions", "/v1/completions", "/v1/responses", "/inference/v1/generate"];
  return connector === "moriio" && mode === "write" ? paths : [...paths, "/v1/messages"];
}
