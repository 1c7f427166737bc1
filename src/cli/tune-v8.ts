// The garbage collector's settings.

import { executionAsyncResource } from "node:async_hooks";
import { setFlagsFromString } from "node:v8";

const kept: object[] = [];

/** Suits V8 to a server with a small heap, which may stand idle before its traffic comes. */
export function tuneV8(): void {
  // V8 counts bodies against the heap's headroom, which on our small heap would mean a full collection
  // every few long prompts. This is the most that V8 would choose by itself.
  setFlagsFromString("--heap-growing-percent=300");
  // Optimising undici's parser takes 30 MiB for a moment. This puts it off from start-up until there is traffic.
  setFlagsFromString("--wasm-tiering-budget=200000000");
  // A collection that finds no tick pending forgets the shape of Node's record of one. From then on every
  // process.nextTick takes V8's slow path, and each read and write of a socket makes one.
  process.nextTick(() => kept.push(executionAsyncResource()));
}
