// Who may call the main port: keys and origins.

import { hash } from "node:crypto";
import type { IncomingHttpHeaders, OutgoingHttpHeaders } from "node:http";
import { bare, isLoopback, parseUrl } from "../address.ts";
import { Fault } from "../faults/fault.ts";
import type { Principal } from "../placement/tenant.ts";

export interface AccessOptions {
  readonly keys: Keys;
  /** The `Authorization` value for the engines, when the proxy holds their key. */
  readonly engineAuthorization: string | undefined;
  readonly corsOrigins: readonly string[];
  readonly listensOnLoopback: boolean;
}

/** An entry of the file's `keys`. It has several secrets while one replaces another. */
export interface NamedKey {
  readonly secrets: readonly string[];
  readonly principal: Principal;
}

export interface Caller {
  /** Absent unless its key has a name. */
  readonly principal: Principal | undefined;
  /** The `Authorization` that the engines should get. */
  readonly authorization: string | undefined;
}

// Only digests are compared, so the time that a search takes shows neither a key's content nor its length.
const digest = (key: string) => hash("sha256", key, "base64");
const bearerIn = (authorization: string | undefined) => authorization?.replace(/^bearer +/i, "");

export class Keys {
  readonly #unnamed: readonly string[];
  #named: readonly NamedKey[] = [];
  /** By digest, with null for a key that has no name. */
  #holders = new Map<string, Principal | null>();

  constructor(unnamed: readonly string[], named: readonly NamedKey[] = []) {
    this.#unnamed = unnamed;
    this.named = named;
  }

  get isEmpty(): boolean {
    return this.#holders.size === 0;
  }

  get named(): readonly NamedKey[] {
    return this.#named;
  }

  set named(named: readonly NamedKey[]) {
    this.#named = named;
    this.#holders = new Map(this.#unnamed.map((key) => [digest(key), null]));
    for (const { secrets, principal } of named)
      for (const key of secrets) this.#holders.set(digest(key), principal);
  }

  /** Undefined for a key that is not one of these. */
  holderOf(key: string | undefined): Principal | null | undefined {
    return key === undefined ? undefined : this.#holders.get(digest(key));
  }

  accepts(key: string | undefined): boolean {
    return this.holderOf(key) !== undefined;
  }

  acceptsBearer(authorization: string | undefined): boolean {
    return this.accepts(bearerIn(authorization));
  }
}

export class Access {
  readonly #options: AccessOptions;

  constructor(options: AccessOptions) {
    this.#options = options;
  }

  /** Refuses a web page from another origin, or adds the headers that let it read the reply. */
  checkOrigin({ origin, host }: IncomingHttpHeaders, reply: OutgoingHttpHeaders): void {
    if (origin === undefined) return;
    const { corsOrigins, listensOnLoopback } = this.#options;
    if (corsOrigins.includes(origin) || corsOrigins.includes("*")) {
      reply["access-control-allow-origin"] = origin;
      reply["access-control-expose-headers"] = "*";
      reply.vary = "origin";
      return;
    }
    const page = parseUrl(origin);
    // A page whose name was rebound to 127.0.0.1 looks like the same origin, but has no loopback name.
    const isRebound = listensOnLoopback && !isLoopback(bare(page?.hostname ?? ""));
    if (!page || page.host !== host || isRebound) throw new Fault("forbidden_origin");
  }

  authenticate({ authorization, "x-api-key": apiKey }: IncomingHttpHeaders): Caller {
    const { keys, engineAuthorization } = this.#options;
    if (keys.isEmpty) return { principal: undefined, authorization: engineAuthorization ?? authorization };
    const bearer = keys.holderOf(bearerIn(authorization));
    const holder = bearer === undefined ? keys.holderOf(apiKey?.toString()) : bearer;
    if (holder === undefined) throw new Fault("unauthorized");
    const forwarded = bearer === undefined ? authorization : undefined;
    return { principal: holder ?? undefined, authorization: engineAuthorization ?? forwarded };
  }
}
