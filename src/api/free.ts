// Below this size the collector is cheaper.
const worthFreeing = 16 * 1024;

/**
 * Gives a buffer's memory back now, which empties every view of it. Left to the collector, each 64 MiB of
 * bodies would cost a full collection. No socket may still be writing it.
 */
export function free({ buffer, length }: Buffer): void {
  if (length >= worthFreeing && length === buffer.byteLength) (buffer as ArrayBuffer).transfer(0);
}
