import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { destination, type Logger, pino, stdSerializers, stdTimeFunctions } from "pino";

export type { Logger };

export interface Log {
  readonly logger: Logger;
  /** Resolves once every line is written. */
  close(): Promise<unknown>;
}

// Past this backlog lines are dropped, so that a stuck log reader cannot exhaust memory.
const maxBacklog = 16 * 1024 * 1024;
const batchBytes = 8192;
const flushMs = 50;
const lastWriteMs = 2000;

export async function createLog(level: string, readable: boolean): Promise<Log> {
  const options = {
    level,
    base: null,
    timestamp: stdTimeFunctions.isoTime,
    formatters: { level: (label: string) => ({ level: label }) },
    serializers: { err: stdSerializers.err },
  };
  if (readable) {
    const { forTerminal } = await import("./terminal.ts");
    const terminal = destination({ sync: true });
    return {
      logger: pino(options, { write: (line) => terminal.write(forTerminal(line)) }),
      close: async () => {},
    };
  }
  const output = destination({
    sync: false,
    minLength: batchBytes,
    periodicFlush: flushMs,
    maxLength: maxBacklog,
  });
  const close = () => {
    output.end();
    return Promise.race([once(output, "close"), sleep(lastWriteMs)]);
  };
  return { logger: pino(options, output), close };
}
