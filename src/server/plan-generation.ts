// Decides whether a request is split, goes to a decode engine alone, or is refused.

import type { BodyIndex } from "../api/body-index.ts";
import {
  type Generation,
  type GenerationApi,
  modelOf,
  type Obstacle,
  obstacleProblem,
} from "../api/generation.ts";
import { Prompt } from "../api/prompt-blocks.ts";
import { refuseNestedParams } from "../api/smuggling.ts";
import { readCallerParams } from "../connectors/check.ts";
import { obstacleTo } from "../connectors/obstacles.ts";
import type { Params } from "../connectors/params/parse.ts";
import { plainAnswer } from "../exchange/answer.ts";
import type { Call } from "../exchange/call.ts";
import { type AnswerMaker, direct, onlyFrom } from "../exchange/direct.ts";
import type { Plan } from "../exchange/exchange.ts";
import type { Services } from "../exchange/services.ts";
import { split } from "../exchange/split.ts";
import { Fault } from "../faults/fault.ts";
import { problem } from "../faults/problem.ts";
import type { Rank } from "../fleet/engine.ts";
import type { Job } from "../scheduler/wishes.ts";
import { resolveModel } from "./models.ts";
import { bodyOf } from "./route.ts";
import { engineStoring } from "./stored-responses.ts";

export async function planGeneration(api: GenerationApi, call: Call): Promise<Plan> {
  const { services, record } = call;
  const { connector } = services;
  const body = bodyOf(call);
  refuseNestedParams(body);
  const params = readCallerParams(connector, body);
  const reading = api.read(body);
  const named = params && namedRanks(services, params);
  const model = await resolveModel(call, modelOf(body), true);
  const generation: Generation = { api, model, ...reading };
  const obstacle = obstacleTo(connector, api, reading) ?? unpinnedRank(services, generation);
  if (obstacle && !connector.takesPlainRequest)
    throw Fault.from("cannot_disaggregate", [obstacleProblem(obstacle)]);
  record.stream = generation.stream;
  call.priority = priorityOf(call, body);
  if (call.upload) call.upload.job = jobOf(call, body, generation);
  const session = call.legHeaders["x-session-id"];
  if (!obstacle) return { attempt: split(generation), model, named, session, isChat: api.isChat };

  record.fallback = obstacle.reason;
  const answer: AnswerMaker = (_call, attempt, rank) => plainAnswer(call, generation, attempt, rank);
  const holder =
    generation.continues && engineStoring(services, "previous_response_id", generation.continues);
  return { attempt: holder ? onlyFrom(holder, answer) : direct("decode", answer), model, session };
}

export function priorityOf({ legHeaders }: Call, body: BodyIndex): number {
  const priority = Number(legHeaders["x-vllm-priority"] ?? body.raw("priority")?.toString("latin1", 0, 32));
  // Anything else is the engine's to read or refuse.
  return Number.isFinite(priority) ? priority : 0;
}

function jobOf({ priority }: Call, body: BodyIndex, { model, tokensNeeded }: Generation): Job {
  return { prompt: new Prompt(body), model, priority, answerTokens: tokensNeeded };
}

function unpinnedRank({ connector, fleet }: Services, { api, model }: Generation): Obstacle | undefined {
  if (!api.ignoresHeaders || !connector.pinsPrefillRank) return undefined;
  const hasRanks = fleet.engines.some(
    ({ role, ranks, models }) => role === "prefill" && ranks.length > 1 && models.mayServe(model),
  );
  return hasRanks ? { reason: "rank_not_pinned", field: "route", got: api.path } : undefined;
}

function namedRanks({ fleet, connector }: Services, params: Params): Rank[] {
  const ranks = fleet.engines
    .flatMap(({ role, ranks }) => (role === "prefill" ? ranks : []))
    .filter((rank) => connector.isNamedBy?.(params, rank));
  if (ranks.length > 0) return ranks;
  const fix =
    "Leave kv_transfer_params out, or name a prefill engine by the address that the proxy logs at start.";
  const advice = { is: "which names no prefill engine of this fleet", fix };
  throw Fault.from("unknown_kv_peer", [
    problem("kv_transfer_params", params, "a prefill engine's address", advice),
  ]);
}
