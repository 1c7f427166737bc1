import type { IncomingHttpHeaders } from "node:http";
import type { GenerationApi } from "../api/generation.ts";
import { checkLegBody } from "../connectors/check.ts";
import type { Role } from "../connectors/connector.ts";
import type { Answer } from "../exchange/answer.ts";
import type { Call } from "../exchange/call.ts";
import { direct } from "../exchange/direct.ts";
import type { Plan } from "../exchange/exchange.ts";
import { HeldKv } from "../exchange/held-kv.ts";
import { priorityOf } from "./plan-generation.ts";
import { bodyOf } from "./route.ts";

/** As the engine reads a flag. */
export const isTrue = (value: unknown) => ["true", "1", "yes", "on"].includes(String(value).toLowerCase());

/** A guard checks someone else's leg, and forwards it as it is. */
export function planLeg(api: GenerationApi, leg: Role, call: Call, headers: IncomingHttpHeaders): Plan {
  const { services, legHeaders, record } = call;
  const { connector } = services;
  const body = bodyOf(call);
  const requestId = headers["x-request-id"]?.toString();
  const transfers = checkLegBody(connector, api, body, leg, requestId);
  // The engine prefers the header to the body's id, so ours must not hide one that holds an address.
  legHeaders["x-request-id"] = requestId ?? (body.raw("request_id") ? undefined : call.id);
  legHeaders["x-data-parallel-rank"] = headers["x-data-parallel-rank"]?.toString();
  record.stream = isTrue(body.value("stream"));
  call.priority = priorityOf(call, body);
  const kv = transfers && leg === "decode" ? new HeldKv(services) : undefined;
  const generates = isTrue(body.value("background")) ? undefined : kv ? "from KV" : "after prefill";
  const answer: Answer = {
    path: api.path,
    reader: { dialect: api.dialect },
    generates,
    isBatch: connector.takesBatches,
    kv,
  };
  return { attempt: direct(leg, () => answer), transparent: true };
}
