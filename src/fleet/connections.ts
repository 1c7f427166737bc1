// The proxy's connections to one engine.

import { buildConnector, Pool } from "undici";
import type { EngineAddress } from "../address.ts";
import type { Clock } from "../clock.ts";
import { inBackground } from "../telemetry/background.ts";
import type { Logger } from "../telemetry/log.ts";
import { type ProbeOptions, type ProbeReply, probe } from "./probe.ts";
import { errorCode, isReset } from "./socket-errors.ts";

export interface ConnectionOptions {
  readonly clock: Clock;
  readonly connectTimeoutMs: number;
  readonly ca: Buffer | undefined;
  readonly logger: Logger;
}

// vLLM closes idle connections after 5 s, and reusing one just then gives a reset.
export const keepAlive = { keepAliveTimeout: 2500, keepAliveMaxTimeout: 2500 };

export class Connections {
  dispatcher: Pool;
  /** How many have been made. A restart cannot go unnoticed by this count. */
  made = 0;
  /** The proxy's own address on the latest one. */
  localAddress: string | undefined;
  readonly #address: EngineAddress;
  readonly #options: ConnectionOptions;
  readonly #onReset: () => void;

  constructor(address: EngineAddress, options: ConnectionOptions, onReset: () => void) {
    this.#address = address;
    this.#options = options;
    this.#onReset = onReset;
    this.dispatcher = this.#newDispatcher();
  }

  probe(path: string, options: ProbeOptions): Promise<ProbeReply> {
    const { origin, basePath } = this.#address;
    return probe(this.#options.clock, this.dispatcher, new URL(origin + basePath + path), options);
  }

  /** One stale connection means that the other idle ones are too. Those in use are left to finish. */
  dropIdle(stale: Pool): void {
    if (stale !== this.dispatcher || stale.destroyed) return;
    this.dispatcher = this.#newDispatcher();
    inBackground(stale.close(), this.#options.logger);
  }

  #newDispatcher(): Pool {
    const { connectTimeoutMs: timeout, ca } = this.#options;
    // Each leg has its own connection, since closing that is how an engine learns to stop.
    const dial = buildConnector({ timeout, ca, allowH2: false });
    const connect: buildConnector.connector = (target, done) =>
      dial(target, (...result) => {
        if (result[1]) {
          this.made++;
          this.localAddress = result[1].localAddress;
        }
        done(...result);
      });
    // Deadlines are the exchange's, and admission is the placer's.
    const options = { ...keepAlive, connect, allowH2: false, headersTimeout: 0, bodyTimeout: 0 };
    return new Pool(this.#address.origin, options).on("disconnect", (_origin, _targets, error) => {
      if (isReset(errorCode(error))) this.#onReset();
    });
  }
}
