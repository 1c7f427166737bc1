import type { Connector, TransferMode } from "./connector.ts";
import { mooncake } from "./mooncake.ts";
import { moriio } from "./moriio/moriio.ts";
import { nixl } from "./nixl.ts";

const connectors = {
  mooncake: () => mooncake,
  moriio,
  nixl: () => nixl,
} satisfies Record<string, (mode: TransferMode) => Connector>;

export type ConnectorName = keyof typeof connectors;
export const connectorNames = Object.keys(connectors) as ConnectorName[];

export function createConnector(name: ConnectorName, mode: TransferMode): Connector {
  return connectors[name](mode);
}
