// The connectors, by the names that users give them.

import { ascend, ascendLayerwise } from "./ascend.ts";
import type { Connector } from "./connector.ts";
import type { TransferMode } from "./deployment.ts";
import { mooncake } from "./mooncake.ts";
import { moriio } from "./moriio/moriio.ts";
import { nixl, nixlPush } from "./nixl.ts";
import { p2pNccl } from "./p2p-nccl.ts";
import { sglang } from "./sglang.ts";

const connectors = {
  mooncake: () => mooncake,
  moriio,
  nixl: () => nixl,
  "nixl-push": () => nixlPush,
  ascend: () => ascend,
  "ascend-layerwise": () => ascendLayerwise,
  "p2p-nccl": () => p2pNccl,
  sglang: () => sglang,
} satisfies Record<string, (mode: TransferMode) => Connector>;

export type ConnectorName = keyof typeof connectors;
export const connectorNames = Object.keys(connectors) as ConnectorName[];

export function createConnector(name: ConnectorName, mode: TransferMode = "write"): Connector {
  return connectors[name](mode);
}

/** The connector that an engine runs, from its program, its `kv_connector` values and their module. */
export function connectorRunBy(
  server: "vllm" | "sglang" | undefined,
  classes: readonly string[],
  module = "",
): ConnectorName | undefined {
  if (server === "sglang") return "sglang";
  const [named] = classes.flatMap((each) =>
    connectorNames.filter((name) => createConnector(name).deployment.classes.includes(each)),
  );
  // Old Ascend scripts load their own class under the name of vLLM's.
  return named === "mooncake" && module.includes("ascend") ? "ascend" : named;
}
