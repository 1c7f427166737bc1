import { ascend, ascendLayerwise } from "./ascend.ts";
import type { Connector, TransferMode } from "./connector.ts";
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

export function createConnector(name: ConnectorName, mode: TransferMode): Connector {
  return connectors[name](mode);
}
