// Builds the logger.

import { setTimeout as sleep } from "node:timers/promises";
import { type Logger, pino, stdSerializers, stdTimeFunctions } from "pino";
import { LogWriter } from "./log-writer.ts";

export type { Logger };

export interface Log {
  readonly logger: Logger;
  /** How many lines could not be written. */
  dropped(): number;
  /** Waits briefly for the last lines. False means that a write is blocked, which would block the exit too. */
  close(): Promise<boolean>;
}

const batchMs = 50;
const lastWriteMs = 2000;

export async function createLog(level: string, readable: boolean): Promise<Log> {
  const options = {
    level,
    base: null,
    timestamp: stdTimeFunctions.isoTime,
    formatters: { level: (label: string) => ({ level: label }) },
    serializers: { err: stdSerializers.err },
  };
  const writer = new LogWriter(readable ? 0 : batchMs);
  const format = readable ? (await import("./terminal.ts")).forTerminal : (line: string) => line;
  const logger = pino(options, { write: (line) => writer.write(format(line)) });
  writer.onRecovery = (lines) => logger.warn({ lines }, "log lines were dropped, since the output was full");

  async function close(): Promise<boolean> {
    let wasUnblocked = false;
    writer.flush();
    const endAt = performance.now() + lastWriteMs;
    while (writer.state !== "idle" && performance.now() < endAt) {
      await sleep(1);
      wasUnblocked ||= writer.state !== "writing";
      writer.flush();
    }
    return wasUnblocked || writer.state === "idle";
  }
  return { logger, dropped: () => writer.dropped, close };
}
