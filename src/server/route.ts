import type { IncomingHttpHeaders } from "node:http";
import type { BodyIndex } from "../api/body-index.ts";
import type { Dialect } from "../api/dialect.ts";
import type { Connector } from "../connectors/connector.ts";
import type { Call } from "../exchange/call.ts";
import type { Plan } from "../exchange/exchange.ts";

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
  /** The shape of its errors, if not OpenAI's. */
  readonly dialect?: Dialect | undefined;
  isServedBy?(connector: Connector): boolean;
  /** Takes the place of the API key and the limit on connections, for a route that engines call. */
  admit?(call: Call, target: Target): void;
  /** Checks the request before any leg is sent. It gives no plan if it has answered by itself. */
  plan(call: Call, target: Target): Plan | undefined | Promise<Plan | undefined>;
}

export const bodyOf = (call: Call) => call.upload?.body as BodyIndex;
