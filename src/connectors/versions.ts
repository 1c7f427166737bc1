// Engines' release numbers, and what follows from them under every connector.

import { does, isBefore } from "./releases.ts";

/** The numbers of a release. Development builds, whose numbers say nothing of their age, have none. */
export function parseVersion(text: unknown): number[] | undefined {
  const numbers = /^v?(\d+)\.(\d+)\.(\d+)/.exec(String(text))?.slice(1).map(Number);
  return numbers && !String(text).includes("dev") && !isBefore(numbers, [0, 2, 0]) ? numbers : undefined;
}

/**
 * How a prefill leg can show the caller's stop ids to vLLM, so that it refuses one outside the vocabulary before
 * a decode engine does. An older release refuses none, and masking such an id kills it.
 */
export function stopIdsFor(version: readonly number[] | undefined): "masked" | "kept" | undefined {
  if (!version) return "kept";
  return does("refusesStopIds", version) ? "masked" : undefined;
}
