/** Every connector, in each of its modes. */
export const variants = [
  { connector: "mooncake" },
  { connector: "nixl" },
  { connector: "moriio", mode: "write" },
  { connector: "moriio", mode: "read" },
].map((variant) => ({ ...variant, label: Object.values(variant).join(" ") }));
