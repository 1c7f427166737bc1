import type { IncomingHttpHeaders } from "node:http";
import { bare, isLoopback, parseUrl } from "../../address.ts";
import { Fault } from "../../faults/fault.ts";
import { Keys } from "../access.ts";

/** Whoever passes this can send the engines' key and every prompt to an address of their choice. */
export class AdminAccess {
  readonly #token: Keys | undefined;
  readonly #listensOnLoopback: boolean;

  constructor(host: string, token: string | undefined) {
    this.#token = token === undefined ? undefined : new Keys([token]);
    this.#listensOnLoopback = isLoopback(host);
  }

  check({ host, origin, authorization }: IncomingHttpHeaders): void {
    // A page whose name was rebound to 127.0.0.1 counts as the same origin, but sends that name as Host.
    if (this.#listensOnLoopback && !isLoopback(bare(parseUrl(`http://${host}`)?.hostname ?? ""))) {
      const fix = "Call it as localhost or by its loopback address.";
      throw new Fault("forbidden_origin", `The admin port does not answer to this Host. ${fix}`);
    }
    if (origin !== undefined && parseUrl(origin)?.host !== host) {
      const fix = "Call it from a program, without an Origin header.";
      throw new Fault(
        "forbidden_origin",
        `The admin port takes no request from another origin's page. ${fix}`,
      );
    }
    if (this.#token && !this.#token.acceptsBearer(authorization)) {
      const fix = "Send the value of --admin-token as `Authorization: Bearer TOKEN`.";
      throw new Fault("unauthorized", `The admin token is missing or wrong. ${fix}`);
    }
  }
}
