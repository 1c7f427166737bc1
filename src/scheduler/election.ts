// Elects the scheduler with a Kubernetes Lease object, whose holder is named by its admin URL. Two replicas may
// both believe that they hold it, which costs only speed.

import { z } from "zod";
import { type Clock, sleep } from "../clock.ts";
import { ApiError, type KubernetesApi } from "../fleet/discovery/kubernetes/client.ts";
import { errorCode } from "../fleet/socket-errors.ts";
import type { Logger } from "../telemetry/log.ts";
import type { Replica } from "./replica.ts";

const leaseSeconds = 3;
const renewMs = 1000;
// While there is no scheduler, the next one is looked for more often.
const searchMs = 250;
const callMs = 2000;
// A holder that can renew its Lease and has no follower may be cut off from the other replicas.
const isolatedMs = 4000;
const followersKey = "pd-proxy/followers";

const leaseSchema = z.looseObject({
  metadata: z.looseObject({
    resourceVersion: z.string().optional(),
    annotations: z.record(z.string(), z.string()).optional(),
  }),
  spec: z.looseObject({ holderIdentity: z.string().optional() }).default({}),
});
type LeaseObject = z.infer<typeof leaseSchema>;

export interface ElectionOptions {
  readonly name: string;
  readonly api: KubernetesApi;
  readonly replica: Replica;
  readonly clock: Clock;
  readonly logger: Logger;
  /** This replica's admin URL, as the others reach it. It is asked for after a call to the API. */
  ownUrl(): string;
}

// The API wants microseconds.
const timestamp = () => new Date().toISOString().replace("Z", "000Z");

export class Election {
  readonly #options: ElectionOptions;
  readonly #path: string;
  /** Other machines' clocks are never read: a Lease has lapsed once it has been seen unchanged for long enough. */
  #seen = { version: "", at: 0 };
  #state: "standing" | "resigned" | "stopped" = "standing";
  #lastTrouble: string | undefined;

  constructor(options: ElectionOptions) {
    this.#options = options;
    this.#path = `/apis/coordination.k8s.io/v1/namespaces/${options.api.namespace}/leases`;
  }

  /** Resolves once it has been stopped. */
  async run(): Promise<void> {
    const { clock, replica } = this.#options;
    while (this.#state !== "stopped") {
      await this.#takeTurn();
      await sleep(clock, replica.standing === "alone" && !this.#lastTrouble ? searchMs : renewMs);
    }
  }

  /** Hands the Lease over at once, and from then on only follows. */
  resign(): Promise<void> {
    this.#state = "resigned";
    return this.#takeTurn();
  }

  stop(): Promise<void> {
    this.#state = "stopped";
    return this.#options.api.close();
  }

  /** While the API cannot be reached, everything stays as it is. */
  async #takeTurn(): Promise<void> {
    const { replica, logger, ownUrl } = this.#options;
    try {
      const holder = (await this.#settle(await this.#read())).spec.holderIdentity || undefined;
      const scheduler = holder === ownUrl() ? "self" : holder;
      if (scheduler === "self" && replica.standing !== "scheduler")
        logger.info("this replica is the scheduler");
      if (this.#state !== "stopped") replica.setScheduler(scheduler);
      this.#lastTrouble = undefined;
    } catch (error) {
      // Another replica wrote first, and the next turn will show which.
      if (!(error instanceof ApiError && error.status === 409)) this.#complain(error as Error);
    }
  }

  async #read(): Promise<LeaseObject> {
    const { name } = this.#options;
    try {
      return await this.#call("GET", `${this.#path}/${name}`);
    } catch (error) {
      if (error instanceof ApiError && error.status === 404) return { metadata: { name }, spec: {} };
      throw error;
    }
  }

  /** Gives the Lease as it is after any change that is this replica's to make. */
  async #settle(lease: LeaseObject): Promise<LeaseObject> {
    const { clock, replica, ownUrl } = this.#options;
    const { metadata, spec } = lease;
    const version = metadata.resourceVersion ?? "";
    if (version !== this.#seen.version) this.#seen = { version, at: clock.now() };
    const isOwn = spec.holderIdentity === ownUrl();
    if (this.#state !== "standing") return isOwn ? this.#write(lease, "") : lease;
    const hasLapsed = !spec.holderIdentity || clock.now() - this.#seen.at > 1000 * leaseSeconds;
    const isIsolated = metadata.annotations?.[followersKey] === "0" && replica.aloneMs > isolatedMs;
    return isOwn || hasLapsed || isIsolated ? this.#write(lease, ownUrl()) : lease;
  }

  #write({ metadata, spec }: LeaseObject, holderIdentity: string): Promise<LeaseObject> {
    const { name, replica } = this.#options;
    const lease = {
      metadata: {
        ...metadata,
        annotations: { ...metadata.annotations, [followersKey]: String(replica.followers) },
      },
      spec: { ...spec, holderIdentity, leaseDurationSeconds: leaseSeconds, renewTime: timestamp() },
    };
    return metadata.resourceVersion
      ? this.#call("PUT", `${this.#path}/${name}`, lease)
      : this.#call("POST", this.#path, lease);
  }

  async #call(method: "GET" | "PUT" | "POST", path: string, json?: object): Promise<LeaseObject> {
    const body = await this.#options.api.call(method, path, { json, signal: AbortSignal.timeout(callMs) });
    return leaseSchema.parse(await body.json());
  }

  #complain(error: Error): void {
    const { name, logger } = this.#options;
    const fix =
      error instanceof ApiError && error.status === 403 ? " Let its role get, create and update leases." : "";
    const trouble = error instanceof ApiError ? `${error.status}: ${error.message}` : errorCode(error);
    if (trouble !== this.#lastTrouble && this.#state !== "stopped")
      logger.warn(
        `The Lease ${name} cannot be read or written (${trouble}), so no scheduler can be elected.${fix}`,
      );
    this.#lastTrouble = trouble;
  }
}
