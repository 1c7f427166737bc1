// Who may call the admin port.

import type { IncomingHttpHeaders } from "node:http";
import { bare, isLoopback, parseUrl } from "../../address.ts";
import { Fault } from "../../faults/fault.ts";
import { Keys } from "../access.ts";

function passwordIn(authorization = ""): string | undefined {
  const [, encoded] = /^basic +(.+)/i.exec(authorization) ?? [];
  return (
    encoded &&
    Buffer.from(encoded, "base64")
      .toString()
      .replace(/^[^:]*:/, "")
  );
}

/** Whoever passes this can send the engines' key and every prompt to an address of their choice. */
export class AdminAccess {
  readonly #token: Keys | undefined;
  readonly #listensOnLoopback: boolean;

  constructor(host: string, token: string | undefined) {
    this.#token = token === undefined ? undefined : new Keys([token]);
    this.#listensOnLoopback = isLoopback(host);
  }

  check(method: string, { host, origin, authorization }: IncomingHttpHeaders): void {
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
    // A browser asks for a password and then sends it by itself, so that form only reads.
    const password = method === "GET" ? passwordIn(authorization) : undefined;
    if (this.#token && !this.#token.acceptsBearer(authorization) && !this.#token.accepts(password)) {
      const fix =
        "Send the value of --admin-token as `Authorization: Bearer TOKEN`, or in a browser as the password.";
      throw new Fault("unauthorized", `The admin token is missing or wrong. ${fix}`);
    }
  }
}
