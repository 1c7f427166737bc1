// Joins a proxy to the other replicas, as its settings say.

import { bare, hostAndPort, isWildcard, urlOf } from "../address.ts";
import { pollUntil } from "../clock.ts";
import { loadCluster } from "../config/cluster.ts";
import type { ServeSettings } from "../config/serving.ts";
import { KubernetesApi } from "../fleet/discovery/kubernetes/client.ts";
import { Election } from "../scheduler/election.ts";
import { Replica } from "../scheduler/replica.ts";
import { inBackground } from "../telemetry/background.ts";
import type { RunningPool } from "./running-pool.ts";
import type { PoolContext } from "./services.ts";

// Serving before the scheduler is found costs only speed.
const mostSearchMs = 1500;

export class Replication {
  readonly replica: Replica;
  readonly #settings: ServeSettings;
  readonly #context: PoolContext;
  #election: Election | undefined;

  constructor(settings: ServeSettings, context: PoolContext, running: readonly RunningPool[]) {
    const { clock, logger, pools, keyLimits, metrics, control } = context.services;
    const replica = new Replica({
      clock,
      logger,
      pools,
      keyLimits,
      control,
      token: settings.admin_token,
      certificate: context.secrets.tls?.cert,
      listingsOf: (pool) => running.find((each) => each.pool === pool)?.discovery?.shared,
    });
    this.replica = replica;
    this.#settings = settings;
    this.#context = context;
    metrics.watchReplica(replica);
  }

  /** `adminUrl` is where others would find this replica. */
  async join(adminUrl: string | undefined): Promise<void> {
    const { scheduler } = this.#settings;
    const { clock } = this.#context.services;
    if (!scheduler) return this.replica.setScheduler("self");
    if ("url" in scheduler) this.replica.setScheduler(urlOf(scheduler.url));
    else this.#stand(scheduler.lease, new URL(adminUrl as string));
    await pollUntil(clock, () => this.replica.isSettled, mostSearchMs);
  }

  /** Under Kubernetes another replica takes over at once, and this one follows it while it drains. */
  resign(): void {
    inBackground(this.#election?.resign(), this.#context.services.logger);
  }

  /** The admin port is closing, so nobody can follow any more. */
  stopScheduling(): void {
    if (this.replica.standing === "scheduler") this.replica.setScheduler(undefined);
  }

  async stop(): Promise<void> {
    await this.#election?.stop();
    this.replica.stop();
  }

  #stand(name: string, { protocol, hostname, port, origin }: URL): void {
    const { clock, logger } = this.#context.services;
    const api = new KubernetesApi(loadCluster(this.#settings, process.env));
    const ownUrl = () =>
      isWildcard(bare(hostname)) ? `${protocol}//${hostAndPort(String(api.localAddress), port)}` : origin;
    this.#election = new Election({ name, api, replica: this.replica, clock, logger, ownUrl });
    inBackground(this.#election.run(), logger);
  }
}
