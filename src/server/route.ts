// What a route of the main port is.

import type { IncomingHttpHeaders } from "node:http";
import type { BodyIndex } from "../api/body-index.ts";
import type { Dialect } from "../api/dialect.ts";
import type { Connector } from "../connectors/connector.ts";
import type { Plan } from "../exchange/plan.ts";
import type { Body } from "../request/body.ts";
import type { Request } from "../request/request.ts";
import type { Reply } from "../request/sink.ts";

/** A request, but for its body. */
export interface Target {
  readonly headers: IncomingHttpHeaders;
  readonly params: Readonly<Record<string, string | undefined>>;
  readonly query: Readonly<Record<string, unknown>>;
}

export interface Route {
  readonly method: "GET" | "POST";
  readonly path: string;
  readonly hasBody: boolean;
  /** Set where its body is, or may be, a multipart form. */
  readonly takesForm?: "only" | "too";
  /** The shape of its errors, if not OpenAI's. */
  readonly dialect?: Dialect | undefined;
  isServedBy?(connector: Connector): boolean;
  /** Takes the place of the API key and the limit on connections, for a route that engines call. */
  admit?(request: Request, target: Target): Promise<void>;
  /** Checks the request before any leg is sent. A reply is the proxy's own answer. */
  plan(request: Request, target: Target): Plan | Reply | Promise<Plan | Reply>;
}

export const bodyOf = (request: Request): BodyIndex => (request.body as Body).index;
