// Discovery by DNS: every address of a name is an engine.

import { lookup } from "node:dns/promises";
import { hostAndPort, urlOf } from "../../address.ts";
import { atMost, type Clock } from "../../clock.ts";
import type { EngineRole } from "../../connectors/peer.ts";
import { inBackground } from "../../telemetry/background.ts";
import type { Logger } from "../../telemetry/log.ts";
import { errorCode } from "../socket-errors.ts";
import type { Entry } from "./merge.ts";
import { firstAnswerMs, type Listing, type Reporter, type Source } from "./source.ts";

/** A URL whose host stands for several engines, and the settings that they share. */
export interface DnsName {
  readonly role: EngineRole;
  readonly entry: Entry;
  /** The flag or key that gave it. */
  readonly setting: string;
}

export class DnsSource implements Source {
  readonly name = "dns";
  readonly #addresses: Map<DnsName, readonly string[]>;
  readonly #troubles = new Map<DnsName, string | undefined>();
  readonly #intervalMs: number;
  readonly #clock: Clock;
  readonly #logger: Logger;
  #stopped = false;

  constructor(names: readonly DnsName[], intervalMs: number, clock: Clock, logger: Logger) {
    this.#clock = clock;
    this.#addresses = new Map(names.map((name) => [name, []]));
    this.#intervalMs = intervalMs;
    this.#logger = logger;
  }

  start(reporter: Reporter): Promise<unknown> {
    const lookups = [...this.#addresses.keys()].map((name) => this.#follow(name, reporter));
    return atMost(this.#clock, firstAnswerMs, Promise.all(lookups));
  }

  stop(): void {
    this.#stopped = true;
  }

  /** The next lookup is timed from this one's end, so a slow resolver cannot fill Node's thread pool. */
  async #follow(name: DnsName, reporter: Reporter): Promise<void> {
    const addresses = await this.#resolve(name);
    if (this.#stopped) return;
    if (addresses && String(addresses) !== String(this.#addresses.get(name))) {
      this.#addresses.set(name, addresses);
      reporter.report(
        [...this.#addresses].flatMap(([each, found]) => found.map((ip) => listingOf(each, ip))),
      );
    }
    this.#clock.after(this.#intervalMs, () => inBackground(this.#follow(name, reporter), this.#logger));
  }

  /** Undefined when the lookup failed, which says nothing about the engines. */
  async #resolve(name: DnsName): Promise<string[] | undefined> {
    const { host } = name.entry.url;
    try {
      // The system's resolver knows the search domains and the hosts file, which `dns.resolve` does not.
      const found = await lookup(host, { all: true });
      this.#troubles.delete(name);
      return [...new Set(found.map(({ address }) => address))].sort();
    } catch (error) {
      const code = errorCode(error);
      const hasNoRecords = code === "ENOTFOUND" || code === "ENODATA";
      const trouble = hasNoRecords
        ? `${host} has no addresses. Check the name, and that its engines are running.`
        : `${host} cannot be looked up (${code}), so its last addresses are kept. Check the DNS server.`;
      if (this.#troubles.get(name) !== trouble) this.#logger.warn(`${name.setting}: ${trouble}`);
      this.#troubles.set(name, trouble);
      return hasNoRecords ? [] : undefined;
    }
  }
}

function listingOf({ role, entry, setting }: DnsName, ip: string): Listing {
  const { protocol, port } = new URL(entry.url.origin);
  const url = `${protocol}//${hostAndPort(ip, port)}${entry.url.basePath}`;
  const flag = `${setting} ${urlOf(entry.url)}`;
  return { id: `${flag} ${ip}`, role, entry: { ...entry, url }, at: (key) => `${flag}, at ${ip}: ${key}` };
}
