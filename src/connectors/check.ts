// Checks of parameters that someone else wrote: a caller's, or a whole leg from another router.

import { isDeepStrictEqual } from "node:util";
import type { BodyIndex } from "../api/body-index.ts";
import { type GenerationApi, unsplittableProblem } from "../api/generation.ts";
import { refuseNestedParams } from "../api/smuggling.ts";
import { Fault } from "../faults/fault.ts";
import { type Problem, problem } from "../faults/problem.ts";
import type { Connector } from "./connector.ts";
import { isAbsent, isParams, type Params, parseParams } from "./params/parse.ts";
import { checkWritten, pathOf } from "./params/table.ts";
import type { Role } from "./peer.ts";

const longestRequestId = 1024;
const flags = ["do_remote_prefill", "do_remote_decode"];

/** The leg that the `do_remote_*` flags describe. */
export function legOf(params: unknown): Role | undefined {
  if (!isParams(params)) return undefined;
  if (params.do_remote_prefill === true) return "decode";
  return params.do_remote_decode === true ? "prefill" : undefined;
}

/** Checks parameters as one leg or, without a leg, as the address of a peer. */
export function checkParams(
  connector: Connector,
  params: unknown,
  leg?: Role,
  requestId?: string,
): Problem[] {
  const isPlain = isAbsent(params) || (isParams(params) && Object.entries(params).every(isFalseFlag));
  if (leg && isPlain && connector.kv.servesAlone) return [];

  const { problems, embedded } = readId(connector, requestId, leg);
  let complete = params ?? {};
  if (embedded && isParams(complete)) {
    problems.push(...conflicts(complete, embedded));
    const given = Object.entries(complete).filter(
      ([key, value]) => (value ?? null) !== null || !(key in embedded),
    );
    complete = { ...embedded, ...Object.fromEntries(given) };
  }
  const table = connector.params.tables[leg ?? "peer"];
  const keyProblems = checkWritten(connector.name, table, connector.params.knownKeys, complete);
  const layoutProblems = isParams(complete) ? crossCheck(connector, complete, keyProblems) : [];
  const all = [...keyProblems, ...layoutProblems, ...problems];
  return connector.server.paramsAt === "top level" ? all.map(atTopLevel) : all;
}

function atTopLevel(found: Problem): Problem {
  const unnested = (text: string) => text.replace(/^kv_transfer_params\./, "");
  return { ...found, path: unnested(found.path), message: unnested(found.message) };
}

function isFalseFlag([key, value]: [string, unknown]): boolean {
  return flags.includes(key) && value === false;
}

function readId(connector: Connector, requestId: string | undefined, leg: Role | undefined) {
  if (!connector.params.readRequestId) return { problems: [] };
  if ((requestId?.length ?? 0) <= longestRequestId) return connector.params.readRequestId(requestId, leg);
  const expected = `at most ${longestRequestId} characters`;
  return { problems: [problem("request_id", requestId, expected, { fix: "Use a shorter id." })] };
}

/** Older engines prefer the keys and newer ones the id, so the two must agree. */
function conflicts(params: Params, embedded: Params): Problem[] {
  const fix = "Make them equal, or send the address in one place only.";
  const differs = (value: unknown, inId: unknown) =>
    (typeof value === "string" || typeof value === "number") && String(value) !== inId;
  return Object.entries(embedded)
    .filter(([key, inId]) => differs(params[key], inId))
    .map(([key, inId]) => problem(pathOf(key), params[key], `the request id's value, ${inId}`, { fix }));
}

/** Compares the keys that are sound, and drops findings that only follow from one that is not. */
function crossCheck(connector: Connector, params: Params, known: readonly Problem[]): Problem[] {
  const broken = Object.keys(params).filter((key) => known.some(({ path }) => path === pathOf(key)));
  const sound = Object.fromEntries(Object.entries(params).filter(([key]) => !broken.includes(key)));
  const found = connector.params.crossCheck?.(sound) ?? [];
  return found.filter(({ message }) => !broken.some((key) => key.length > 4 && message.includes(key)));
}

/** The parameters by which a caller of `serve` names a prefill engine, if there are any. */
export function readCallerParams(connector: Connector, body: BodyIndex): Params | undefined {
  const params = parseParams(body.raw("kv_transfer_params"));
  if (isAbsent(params)) return undefined;
  if (!connector.params.isNamedBy) {
    const advice = { is: `but ${connector.name} engines take none`, fix: "Leave kv_transfer_params out." };
    throw Fault.from("invalid_kv_transfer_params", [problem("kv_transfer_params", params, "null", advice)]);
  }
  const readyMade = flags
    .filter((flag) => isParams(params) && params[flag] === true)
    .map((flag) =>
      problem(pathOf(flag), true, "false", {
        is: "which makes this a ready-made leg, and the proxy builds its own",
        fix: "Leave kv_transfer_params out, or send your legs through `pd-proxy guard`.",
      }),
    );
  const problems = [...readyMade, ...checkParams(connector, params)];
  if (problems.length > 0) throw Fault.from("invalid_kv_transfer_params", problems);
  return params as Params;
}

/** A ready-made leg's parameters, from wherever its engine reads them. */
export function paramsOfLeg(connector: Connector, api: GenerationApi, body: BodyIndex): unknown {
  if (connector.server.paramsAt === "top level") {
    const given = connector.params.knownKeys.filter((key) => body.has(key));
    const members = given.map((key) => `"${key}":${body.raw(key) ?? null}`);
    return parseParams(Buffer.from(`{${members.join(",")}}`));
  }
  // The engine's front end checks a prompt's ids and takes them out, so no connector sees them.
  const withIds = api.isChat && body.raw("kv_transfer_params")?.includes('"prompt_token_ids"');
  const rest = withIds && body.object("kv_transfer_params")?.edited({ prompt_token_ids: undefined });
  const outer = parseParams(rest || body.raw("kv_transfer_params"));
  const nested = parseParams(api.nestedParams?.(body));
  if (nested === undefined || outer === undefined || isDeepStrictEqual(outer, nested)) return outer ?? nested;
  const advice = {
    is: "which differs from its copy in sampling_params.extra_args",
    fix: "Make them equal: engines differ in which one they read.",
  };
  throw Fault.from("invalid_kv_transfer_params", [problem("kv_transfer_params", outer, "its copy", advice)]);
}

/** Checks a whole request as the engine will read it, and says whether it takes part in a transfer. */
export function checkLegBody(
  connector: Connector,
  api: GenerationApi,
  body: BodyIndex,
  leg: Role | undefined,
  headerId: string | undefined,
): boolean {
  refuseNestedParams(body, api.nestedParams !== undefined);
  const params = paramsOfLeg(connector, api, body);
  // The header wins, but the engine's clean-up after a refusal reads the body's id.
  const bodyId = body.value("request_id");
  const ids = new Set(
    [api.ignoresHeaders ? undefined : headerId, bodyId].filter((id) => typeof id === "string"),
  );
  const [id, otherId] = ids;
  const problems = checkParams(connector, params, leg, id);
  if (otherId !== undefined) problems.push(...readId(connector, otherId, leg).problems);
  if (problems.length > 0) throw Fault.from("invalid_kv_transfer_params", problems);
  if (!legOf(params) && (connector.kv.servesAlone || !leg)) return false;
  const unsplittable = connector.kv.unsplittable(api, api.read(body));
  if (unsplittable) throw Fault.from("cannot_disaggregate", [unsplittableProblem(unsplittable)]);
  return true;
}
