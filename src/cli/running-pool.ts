// One pool of a running proxy, with the sources that feed it and the watches that look after it.

import { isLoopback } from "../address.ts";
import { pollUntil } from "../clock.ts";
import type { DiscoverySettings } from "../config/discovery.ts";
import type { PoolConfig } from "../config/pools.ts";
import { LinkWatch } from "../doctor/links/watch.ts";
import { PromptWatch } from "../doctor/prompt-watch.ts";
import { StallWatch } from "../doctor/stall-watch.ts";
import { warnIfCallbackIsLocal } from "../fleet/advertised.ts";
import type { Pool } from "../pool/pool.ts";
import { type Discovery, startDiscovery } from "./discovery.ts";
import { addPool, type PoolContext } from "./services.ts";

export class RunningPool {
  readonly config: PoolConfig;
  readonly pool: Pool;
  discovery: Discovery | undefined;
  readonly #context: PoolContext;
  #stallWatch: StallWatch | undefined;
  #promptWatch: PromptWatch | undefined;
  #linkWatch: LinkWatch | undefined;

  constructor(context: PoolContext, config: PoolConfig, isGuard = false) {
    const { host, callback_url } = context.settings;
    this.#context = context;
    this.config = config;
    this.pool = addPool(context, config, isGuard);
    const warns = !isGuard && context.place !== "worker";
    if (warns && config.connector.order.kind === "decode first" && isLoopback(host) && !callback_url)
      this.pool.fleet.listen({ joined: warnIfCallbackIsLocal });
  }

  async discover(shared: DiscoverySettings): Promise<void> {
    this.discovery = await startDiscovery(this.pool, this.config, shared);
  }

  /** Call this once the proxy listens, since a check may need a callback. */
  watch(): void {
    const { pool, config } = this;
    const { services, secrets } = this.#context;
    const deps = { services, pool, authorization: secrets.engineAuthorization };
    this.#stallWatch = new StallWatch(deps);
    if (pool.options.isGuard || pool.answeringRole === "plain") return;
    this.#promptWatch = new PromptWatch(deps);
    if (pool.options.checksLinks) this.#linkWatch = new LinkWatch(deps, config.settings.probe);
  }

  /** Sends no more checks that no request needs. */
  quieten(): void {
    this.#linkWatch?.stop();
    this.#stallWatch?.drain();
  }

  /** Drains every engine, and stops once the last has left. */
  async retire(): Promise<void> {
    const { fleet } = this.pool;
    this.quieten();
    this.discovery?.stop();
    fleet.update([]);
    await pollUntil(this.#context.services.clock, () => fleet.engines.length === 0, Number.POSITIVE_INFINITY);
    await this.stop();
  }

  async stop(): Promise<void> {
    const { pools } = this.#context.services;
    if (pools.includes(this.pool)) pools.splice(pools.indexOf(this.pool), 1);
    this.#stallWatch?.stop();
    this.#promptWatch?.stop();
    await this.pool.fleet.stop();
  }
}
