// Builds the logger.

import { setTimeout as sleep } from "node:timers/promises";
import { type Logger, pino, stdSerializers, stdTimeFunctions } from "pino";
import { LogWriter } from "./log-writer.ts";

export type { Logger };

export interface Log {
  readonly logger: Logger;
  /** Whether lines are written for a terminal. */
  readonly isReadable: boolean;
  /** Takes a line that a worker has made. */
  write(line: string): void;
  /** How many lines could not be written. */
  dropped(): number;
  /** Waits briefly for the last lines. False means that a write is blocked, which would block the exit too. */
  close(): Promise<boolean>;
}

const batchMs = 50;
const lastWriteMs = 2000;

export const muted = (logger: Logger): Logger => logger.child({}, { level: "silent" });

export async function createLogger(
  level: string,
  isReadable: boolean,
  write: (line: string) => void,
): Promise<Logger> {
  const options = {
    level,
    base: null,
    timestamp: stdTimeFunctions.isoTime,
    formatters: { level: (label: string) => ({ level: label }) },
    serializers: { err: stdSerializers.err },
  };
  const format = isReadable ? (await import("./terminal.ts")).forTerminal : (line: string) => line;
  return pino(options, { write: (line) => write(format(line)) });
}

export async function createLog(level: string, isReadable: boolean): Promise<Log> {
  const writer = new LogWriter(isReadable ? 0 : batchMs);
  const write = (line: string) => writer.write(line);
  const logger = await createLogger(level, isReadable, write);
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
  return { logger, isReadable, write, dropped: () => writer.dropped, close };
}
