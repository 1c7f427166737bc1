// Who may call the main port: keys and origins.

import { createHash, timingSafeEqual } from "node:crypto";
import type { IncomingHttpHeaders, OutgoingHttpHeaders } from "node:http";
import { bare, isLoopback, parseUrl } from "../address.ts";
import { Fault } from "../faults/fault.ts";

export interface AccessOptions {
  readonly apiKeys: readonly string[];
  /** The `Authorization` value for the engines, when the proxy holds their key. */
  readonly engineAuthorization: string | undefined;
  readonly corsOrigins: readonly string[];
  readonly listensOnLoopback: boolean;
}

// Digests have one length, so comparing them shows neither a key's content nor its length.
const digest = (key: string) => createHash("sha256").update(key).digest();

export class Keys {
  readonly #digests: readonly Buffer[];

  constructor(keys: readonly string[]) {
    this.#digests = keys.map(digest);
  }

  accepts(key: string | undefined): boolean {
    if (key === undefined) return false;
    const presented = digest(key);
    return this.#digests.filter((known) => timingSafeEqual(known, presented)).length > 0;
  }

  acceptsBearer(authorization: string | undefined): boolean {
    return this.accepts(authorization?.replace(/^bearer +/i, ""));
  }
}

export class Access {
  readonly #options: AccessOptions;
  readonly #keys: Keys;

  constructor(options: AccessOptions) {
    this.#options = options;
    this.#keys = new Keys(options.apiKeys);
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

  /** Checks the caller's key, and gives the `Authorization` that the engines should get. */
  authenticate({ authorization, "x-api-key": apiKey }: IncomingHttpHeaders): string | undefined {
    const { apiKeys, engineAuthorization } = this.#options;
    if (apiKeys.length === 0) return engineAuthorization ?? authorization;
    const bearerIsOurs = this.#keys.acceptsBearer(authorization);
    if (!bearerIsOurs && !this.#keys.accepts(apiKey?.toString())) throw new Fault("unauthorized");
    return engineAuthorization ?? (bearerIsOurs ? undefined : authorization);
  }
}
