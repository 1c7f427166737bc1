import { setTimeout as sleep } from "node:timers/promises";
import { ask } from "../../test/support/client.ts";
import type { Sample } from "./bodies.ts";

export async function askChecked(url: string, { path, body, expected }: Sample): Promise<void> {
  const { status, isComplete, text, raw } = await ask(url, body, { path });
  if (!isComplete || text !== expected)
    throw new Error(`A wrong reply, with status ${status}: ${raw.slice(-300)}`);
}

export interface Load {
  readonly callers: number;
  readonly seconds: number;
  /** Each caller's time from one request's start to the next one's. Default: none. */
  readonly periodMs?: number;
}

/** Gives each request's time in milliseconds. */
export async function drive(
  send: (turn: number) => Promise<unknown>,
  { callers, seconds, periodMs = 0 }: Load,
) {
  const endAt = performance.now() + 1000 * seconds;
  const times: number[] = [];
  let turn = 0;
  async function caller() {
    do {
      const startedAt = performance.now();
      await send(turn++);
      const took = performance.now() - startedAt;
      times.push(took);
      if (took < periodMs) await sleep(periodMs - took);
    } while (performance.now() < endAt);
  }
  await Promise.all(Array.from({ length: callers }, caller));
  return times;
}
