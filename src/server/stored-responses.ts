// A stored response lives in one engine's memory, and its id says which.

import { holderOf, responses } from "../api/routes/responses.ts";
import type { Answer } from "../exchange/answer.ts";
import type { Call } from "../exchange/call.ts";
import { anyEngine, onlyFrom } from "../exchange/direct.ts";
import { plainReader } from "../exchange/reader.ts";
import type { Services } from "../exchange/services.ts";
import { Fault } from "../faults/fault.ts";
import { problem } from "../faults/problem.ts";
import type { Engine } from "../fleet/engine.ts";
import { isTrue } from "./plan-leg.ts";
import type { Route, Target } from "./route.ts";

function unknownId(field: string, id: string): Fault {
  const fix = "Send the id of a response that came through this proxy, or the whole conversation as input.";
  const advice = { is: "which no engine of this fleet stores", fix };
  return Fault.from("not_found", [problem(field, id, "a stored response's id", advice)]);
}

export function engineStoring({ fleet }: Services, field: string, id: string): Engine {
  const name = holderOf(id);
  // An engine whose settings changed shares its name with its replacement while it leaves.
  const engine = fleet.engines.findLast((each) => each.role === "decode" && each.name === name);
  if (!engine) throw unknownId(field, id);
  return engine;
}

/** A guard has one engine, and its ids are someone else's. */
export function storedResponseRoutes(isGuard: boolean): Route[] {
  const reader = plainReader(responses.dialect);
  function plan(call: Call, { params: { id = "" } }: Target, suffix: string, method?: "POST") {
    // The id becomes part of a path on the engine.
    if (!/^\w[\w.-]*$/.test(id)) throw unknownId("id", id);
    const answer: Answer = { path: `${responses.path}/${id}${suffix}`, method, reader };
    if (isGuard) return { attempt: anyEngine(answer, true), transparent: true };
    return { attempt: onlyFrom(engineStoring(call.services, "id", id), () => answer) };
  }
  const common = { hasBody: false, dialect: responses.dialect };
  const retrieve: Route = {
    ...common,
    method: "GET",
    path: `${responses.path}/:id`,
    plan(call, target) {
      const { stream, starting_after: after } = target.query;
      call.record.stream = isTrue(stream);
      const from = /^\d{1,15}$/.test(String(after)) ? `&starting_after=${after}` : "";
      return plan(call, target, call.record.stream ? `?stream=true${from}` : "");
    },
  };
  const cancel: Route = {
    ...common,
    method: "POST",
    path: `${responses.path}/:id/cancel`,
    plan: (call, target) => plan(call, target, "/cancel", "POST"),
  };
  return [retrieve, cancel];
}
