import { MessageChannel } from "node:worker_threads";

// Below this size the collector is cheaper.
const worthFreeing = 16 * 1024;

// What is transferred to a closed port is dropped. Node 20 has no ArrayBuffer.transfer to do that with.
const nowhere = new MessageChannel().port1;
nowhere.close();

/**
 * Gives a buffer's memory back now, which empties every view of it. Left to the collector, each 64 MiB of
 * bodies would cost a full collection. No socket may still be writing it.
 */
export function free({ buffer, length }: Buffer): void {
  if (length >= worthFreeing && length === buffer.byteLength)
    nowhere.postMessage(null, [buffer as ArrayBuffer]);
}
