import type { GenerationApi, Obstacle, Reading } from "../api/generation.ts";
import type { Connector } from "./connector.ts";

/** What makes a request unsafe to split on a connector, if anything does. */
export function obstacleTo(connector: Connector, api: GenerationApi, reading: Reading): Obstacle | undefined {
  const { obstacle, batch, stores } = reading;
  if (connector.splits?.(api) === false) return { reason: "unsafe_route", field: "route", got: api.path };
  if (obstacle) return obstacle;
  if (batch && batch.size > 1 && !connector.takesBatches) {
    return { reason: "several_prompts", field: batch.field, got: "[…]" };
  }
  // The engine would store it under an id that the caller must not see.
  return stores && connector.requestId ? { reason: "stored_response", field: "store", got: true } : undefined;
}
