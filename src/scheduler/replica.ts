// One replica's place among the others: it schedules for them, follows the one that does, or is on its own.

import { randomUUID } from "node:crypto";
import type { IncomingMessage } from "node:http";
import type { Duplex } from "node:stream";
import { every } from "../clock.ts";
import { type ListingNews, repeatMs, type SharedListings } from "../fleet/discovery/shared.ts";
import { type Pool, poolNamed } from "../pool/pool.ts";
import type { Logger } from "../telemetry/log.ts";
import { tickMs } from "./channel.ts";
import type { FleetControl } from "./fleet-control.ts";
import { Following, type FollowingOptions } from "./following.ts";
import { PrefixMerger } from "./prefix-merger.ts";
import { Session } from "./session.ts";
import { Acceptor, type Connection, type Credentials, dial, replicaHeader } from "./sockets.ts";

// A front end loses little by placing for itself too soon. A scheduler that drops one has to learn it all again.
const mostSilentTicks = { scheduler: 7, frontEnd: 30 };
const ticksPerDial = 3;

type ListingsMessage = [kind: "listings", pool: string, news: ListingNews];

export interface ReplicaOptions extends Omit<Credentials, "id">, FollowingOptions {
  readonly logger: Logger;
  readonly control: FleetControl;
  listingsOf(pool: Pool): SharedListings | undefined;
}

export type Standing = "scheduler" | "following" | "alone";

export class Replica {
  /** For how long it has been unable to follow the scheduler that it should. */
  aloneMs = 0;
  readonly #id = randomUUID();
  readonly #options: ReplicaOptions;
  readonly #acceptor: Acceptor;
  readonly #prefixes: PrefixMerger;
  readonly #stopTicking: () => void;
  readonly #peers = new Map<Connection, Session | Following>();
  readonly #sharing = new WeakSet<SharedListings>();
  /** The scheduler's admin URL, `self`, or nothing while that is unknown. */
  #scheduler: string | undefined;
  #isDialling = false;
  #lastComplaint: string | undefined;
  #ticks = 0;

  constructor(options: ReplicaOptions) {
    this.#options = options;
    this.#acceptor = new Acceptor(this.#id, options.clock);
    this.#prefixes = new PrefixMerger(options.clock);
    this.#stopTicking = every(options.clock, tickMs, () => this.#tick());
  }

  get standing(): Standing {
    if (this.#scheduler === "self") return "scheduler";
    return this.#peers.size > 0 ? "following" : "alone";
  }

  get followers(): number {
    return this.#scheduler === "self" ? this.#peers.size : 0;
  }

  /** Whether it knows its standing, having tried at least once. */
  get isSettled(): boolean {
    return this.standing !== "alone" || this.#lastComplaint !== undefined;
  }

  /** Takes an admin URL, `self`, or nothing for no scheduler at all. */
  setScheduler(scheduler: string | undefined): void {
    if (scheduler === this.#scheduler) return;
    this.#scheduler = scheduler;
    this.aloneMs = 0;
    for (const connection of this.#peers.keys()) connection.end("the scheduler has changed");
    this.#dial();
  }

  /** For an upgrade that has passed the admin port's checks. False if it is refused. */
  accept(request: IncomingMessage, socket: Duplex, head: Buffer): boolean {
    const { clock, logger, pools, keyLimits } = this.#options;
    const isOwn = request.headers[replicaHeader] === this.#id;
    // Every replica may be given the same URL, and this is how the one that it names finds out.
    if (isOwn) {
      logger.info("this replica is the scheduler");
      this.setScheduler("self");
    }
    if (isOwn || this.#scheduler !== "self") return false;
    const address = request.socket.remoteAddress;
    this.#acceptor.accept(request, socket, head, (connection) => {
      const session = new Session(
        { clock, pools, keyLimits, prefixes: this.#prefixes, peer: "replica" },
        connection.channel,
      );
      logger.info({ address }, "a replica follows this scheduler");
      this.#add(connection, session, (reason) => logger.info({ address }, `a replica has left: ${reason}`));
    });
    return true;
  }

  stop(): void {
    this.#stopTicking();
    this.setScheduler(undefined);
  }

  #dial(): void {
    const { clock, logger, token, certificate } = this.#options;
    const url = this.#scheduler;
    if (!url || this.standing !== "alone" || this.#isDialling) return;
    this.#isDialling = true;
    dial(url, { id: this.#id, token, certificate }, clock, (result) => {
      this.#isDialling = false;
      if (url !== this.#scheduler) return typeof result === "string" || result.end("");
      if (typeof result === "string") return this.#complain(url, result);
      this.#lastComplaint = undefined;
      this.aloneMs = 0;
      logger.info({ url }, "following the scheduler");
      const following = new Following(this.#options, result.channel, result.peerId);
      this.#add(result, following, (reason) => url === this.#scheduler && this.#complain(url, reason));
    });
  }

  #complain(url: string, reason: string): void {
    if (reason !== this.#lastComplaint)
      this.#options.logger.warn({ url }, `placing requests without the scheduler, because ${reason}`);
    this.#lastComplaint = reason;
  }

  #add(connection: Connection, peer: Session | Following, onEnd: (reason: string) => void): void {
    const { pools, listingsOf, control } = this.#options;
    const disconnect = control.connect(connection.channel);
    this.#peers.set(connection, peer);
    connection.onEnd = (reason) => {
      this.#peers.delete(connection);
      disconnect();
      peer.end();
      onEnd(reason);
    };
    connection.channel.on<ListingsMessage>({
      listings: ([, name, news]) => {
        const pool = poolNamed(pools, name);
        this.#spread(name, (pool && listingsOf(pool)?.take(news)) ?? news, connection);
      },
    });
    for (const pool of pools) {
      const news = listingsOf(pool)?.everything;
      if (news) connection.channel.send(["listings", pool.name, news] satisfies ListingsMessage);
    }
  }

  /** The connections form a tree, so news that is never sent back comes to an end. */
  #spread(pool: string, news: ListingNews, from?: Connection): void {
    if (Object.values(news).every((items) => items.length === 0)) return;
    for (const connection of this.#peers.keys())
      if (connection !== from) connection.channel.send(["listings", pool, news] satisfies ListingsMessage);
  }

  #tick(): void {
    const { pools, listingsOf } = this.#options;
    const limit = mostSilentTicks[this.#scheduler === "self" ? "frontEnd" : "scheduler"];
    this.#ticks++;
    for (const [connection, peer] of this.#peers) {
      connection.channel.tick();
      if (connection.channel.silentTicks > limit) connection.end("it has stopped answering");
      else peer.tick();
    }
    if (this.standing === "alone") this.aloneMs += tickMs;
    if (this.#ticks % ticksPerDial === 0) this.#dial();
    for (const pool of pools) {
      const listings = listingsOf(pool);
      if (listings && !this.#sharing.has(listings)) {
        this.#sharing.add(listings);
        listings.onNews = (news) => this.#spread(pool.name, news);
        this.#spread(pool.name, listings.everything);
      }
      if (this.standing !== "alone" && this.#ticks % (repeatMs / tickMs) === 0) listings?.repeat();
    }
  }
}
