// A stored response lives in one engine's memory, and its id says which.

import { isTrue } from "../api/fields.ts";
import { plainReader } from "../api/replies.ts";
import { holderOf, responses } from "../api/routes/responses.ts";
import { type Answer, sendAnswer } from "../exchange/answer.ts";
import type { Plan, Upstream } from "../exchange/plan.ts";
import { Fault } from "../faults/fault.ts";
import { problem } from "../faults/problem.ts";
import type { Pool } from "../pool/pool.ts";
import type { Request } from "../request/request.ts";
import type { Route, Target } from "./route.ts";

function unknownId(field: string, id: string): Fault {
  const fix = "Send the id of a response that came through this proxy, or the whole conversation as input.";
  const advice = { is: "which no engine of this fleet stores", fix };
  return Fault.from("not_found", [problem(field, id, "a stored response's id", advice)]);
}

export function upstreamStoring({ services }: Request, field: string, id: string): Upstream {
  const holder = holderOf(id);
  const upstreams = services.pools.flatMap((pool) =>
    pool.fleet.engines
      .filter(({ role }) => role === pool.answeringRole)
      .map((only) => ({ pool, only, demand: { want: only.role } })),
  );
  // An engine whose settings changed shares its name with its replacement while it leaves. An id may also
  // be from before its engine's pool had a name.
  const upstream =
    upstreams.findLast(({ pool, only }) => pool.addressOf(only) === holder) ??
    upstreams.findLast(({ only }) => only.name === holder);
  if (!upstream) throw unknownId(field, id);
  return upstream;
}

const reader = plainReader(responses.dialect);

function plan(request: Request, { params: { id = "" } }: Target, suffix: string, method?: "POST"): Plan {
  // The id becomes part of a path on the engine.
  if (!/^\w[\w.-]*$/.test(id)) throw unknownId("id", id);
  const answer: Answer = { path: `${responses.path}/${id}${suffix}`, method, reader };
  // A guard has one engine, and its ids are someone else's.
  const [pool] = request.services.pools as [Pool];
  const upstream: Upstream = pool.options.isGuard
    ? { pool, demand: { want: "any", isLight: true } }
    : upstreamStoring(request, "id", id);
  return { upstreams: () => [upstream], answer: (attempt) => sendAnswer(attempt, answer).result };
}

const common = { hasBody: false, dialect: responses.dialect };

export const storedResponseRoutes: readonly Route[] = [
  {
    ...common,
    method: "GET",
    path: `${responses.path}/:id`,
    plan(request, target) {
      const { stream, starting_after: after } = target.query;
      request.isStreamed = isTrue(stream);
      const from = /^\d{1,15}$/.test(String(after)) ? `&starting_after=${after}` : "";
      return plan(request, target, request.isStreamed ? `?stream=true${from}` : "");
    },
  },
  {
    ...common,
    method: "POST",
    path: `${responses.path}/:id/cancel`,
    plan: (request, target) => plan(request, target, "/cancel", "POST"),
  },
];
