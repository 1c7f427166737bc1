// A guard checks someone else's leg, and forwards it as it is.

import type { IncomingHttpHeaders } from "node:http";
import { isTrue } from "../api/fields.ts";
import { type GenerationApi, priorityOf } from "../api/generation.ts";
import { checkLegBody } from "../connectors/check.ts";
import type { Role } from "../connectors/peer.ts";
import { sendAnswer } from "../exchange/answer.ts";
import type { Attempt } from "../exchange/attempt.ts";
import { KvFetch } from "../exchange/kv-fetch.ts";
import { KvHold } from "../exchange/kv-hold.ts";
import type { Plan } from "../exchange/plan.ts";
import { Transfer } from "../exchange/transfer.ts";
import type { Pool } from "../pool/pool.ts";
import type { Request } from "../request/request.ts";
import { bodyOf } from "./route.ts";

export function planLeg(api: GenerationApi, leg: Role, request: Request, headers: IncomingHttpHeaders): Plan {
  const { services, legHeaders } = request;
  const [pool] = services.pools as [Pool];
  const body = bodyOf(request);
  const requestId = headers["x-request-id"]?.toString();
  const [engine] = pool.fleet.engines;
  const { movesKv, warnings } = checkLegBody(pool.connector, api, body, {
    leg,
    requestId,
    version: engine?.version,
  });
  // Values differ from leg to leg, so they are left out.
  for (const { path, fix } of warnings)
    engine?.warnOnce(`a leg was passed on with a doubt about ${path}. ${fix}`);
  const fetchesKv = movesKv && leg === "decode";
  // The engine prefers the header to the body's id, so ours must not hide one that holds an address.
  legHeaders["x-request-id"] = requestId ?? (body.raw("request_id") ? undefined : request.id);
  legHeaders["x-data-parallel-rank"] = headers["x-data-parallel-rank"]?.toString();
  request.isStreamed = isTrue(body.value("stream"));
  request.priority = priorityOf(body, legHeaders["x-vllm-priority"]);
  const work = isTrue(body.value("background")) ? undefined : fetchesKv ? "decode" : "prefill and decode";
  const answer = (attempt: Attempt) =>
    sendAnswer(attempt, {
      path: api.path,
      reader: { dialect: api.dialect },
      work,
      fetch: fetchesKv ? offered(attempt) : undefined,
    }).result;
  return { upstreams: () => [{ pool, demand: { want: leg } }], answer };
}

/** The prefill is taken to have ended as the leg arrived. */
function offered(attempt: Attempt): KvFetch {
  const { request, pool, decode: rank } = attempt;
  const transfer = new Transfer(request.services.clock, new KvHold(pool.holdOf()));
  transfer.hold.start(request.arrivedAt, request.arrivedAt);
  transfer.on("prefill");
  transfer.on("offer");
  attempt.transfer = transfer;
  return new KvFetch({ pool, transfer, rank });
}
