// The one way to start work that nobody awaits.

import type { Logger } from "./log.ts";

/** Lets work go on that nobody awaits. A rejection is a bug, and must cost no more than that work. */
export function inBackground(work: Promise<unknown> | undefined, logger: Logger): void {
  work?.catch((error) => logger.error({ err: error }, "internal error"));
}
