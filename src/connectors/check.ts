// Checks of parameters that someone else wrote: a caller's, or a whole leg from another router.

import { isDeepStrictEqual } from "node:util";
import type { BodyIndex } from "../api/body-index.ts";
import { type GenerationApi, unsplittableProblem } from "../api/generation.ts";
import { chat, completions } from "../api/routes/completions.ts";
import { refuseNestedParams } from "../api/smuggling.ts";
import { Fault } from "../faults/fault.ts";
import { type Problem, problem } from "../faults/problem.ts";
import type { Connector } from "./connector.ts";
import { checkRelease } from "./params/by-release.ts";
import { connectorOwning, intendedKey } from "./params/names.ts";
import { isAbsent, isParams, type Params, parseParams } from "./params/parse.ts";
import { checkWritten, pathOf, type Verdict } from "./params/table.ts";
import type { Role, Version } from "./peer.ts";
import { does } from "./releases.ts";

const longestRequestId = 1024;
const flags = ["do_remote_prefill", "do_remote_decode"];

/** The leg that the `do_remote_*` flags describe. */
export function legOf(params: unknown): Role | undefined {
  if (!isParams(params)) return undefined;
  if (params.do_remote_prefill === true) return "decode";
  return params.do_remote_decode === true ? "prefill" : undefined;
}

/** What is known of the engine that gets the parameters. Without a leg they are the address of a peer. */
export interface Recipient {
  readonly leg?: Role | undefined;
  readonly requestId?: string | undefined;
  readonly version?: Version;
}

export function checkParams(connector: Connector, params: unknown, recipient: Recipient = {}): Verdict {
  const { leg, requestId, version } = recipient;
  if (servesAlone(connector, recipient) && isPlain(connector, params)) return { problems: [], warnings: [] };

  const { problems: idProblems, embedded } = readId(connector, requestId, recipient);
  let complete = params ?? {};
  if (embedded && isParams(complete)) {
    idProblems.push(...conflicts(complete, embedded));
    const given = Object.entries(complete).filter(
      ([key, value]) => (value ?? null) !== null || !(key in embedded),
    );
    complete = { ...embedded, ...Object.fromEntries(given) };
  }
  const { tables, knownKeys, byRelease } = connector.params;
  const written = checkWritten(connector.name, tables[leg ?? "peer"], knownKeys, complete);
  const further = isParams(complete)
    ? checkSoundKeys(complete, written.problems, (sound) => {
        const { problems, warnings } = checkRelease(byRelease, sound, leg, version);
        return {
          problems: [...problems, ...(connector.params.crossCheck?.(sound, leg) ?? [])],
          warnings: [...warnings, ...((leg && connector.params.doubts?.(sound, leg)) ?? [])],
        };
      })
    : { problems: [], warnings: [] };
  const placed = (found: Problem[]) =>
    connector.server.paramsAt === "top level" ? found.map(atTopLevel) : found;
  return {
    problems: placed([...written.problems, ...further.problems, ...idProblems]),
    warnings: placed([...written.warnings, ...further.warnings]),
  };
}

function servesAlone({ kv }: Connector, { leg, version }: Recipient): boolean {
  if (kv.servesAlone) return leg !== undefined;
  return leg === "decode" && kv.servesAloneWith !== undefined && does(kv.servesAloneWith, version);
}

/** Whether the parameters ask nothing of this connector. They may be meant for another beside it, such as an offloader. */
function isPlain({ params: { knownKeys } }: Connector, params: unknown): boolean {
  const asksNothing = ([key, value]: [string, unknown]) =>
    flags.includes(key) ? value === false : !(connectorOwning(key) ?? intendedKey(key, knownKeys));
  return isAbsent(params) || (isParams(params) && Object.entries(params).every(asksNothing));
}

function atTopLevel(found: Problem): Problem {
  const unnested = (text: string) => text.replace(/^kv_transfer_params\./, "");
  return { ...found, path: unnested(found.path), message: unnested(found.message) };
}

function readId(connector: Connector, requestId: string | undefined, { leg, version }: Recipient) {
  if (!connector.params.readRequestId) return { problems: [] };
  if ((requestId?.length ?? 0) <= longestRequestId)
    return connector.params.readRequestId(requestId, leg, version);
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

/** Checks the keys that are sound, and drops findings that only follow from one that is not. */
function checkSoundKeys(
  params: Params,
  known: readonly Problem[],
  check: (sound: Params) => Verdict,
): Verdict {
  const broken = Object.keys(params).filter((key) => known.some(({ path }) => path === pathOf(key)));
  const { problems, warnings } = check(
    Object.fromEntries(Object.entries(params).filter(([key]) => !broken.includes(key))),
  );
  const isNew = ({ path, message }: Problem) =>
    !known.some((each) => each.path === path && each.got === null) &&
    !broken.some((key) => key.length > 4 && message.includes(key));
  return { problems: problems.filter(isNew), warnings: warnings.filter(isNew) };
}

/** vLLM refuses these where SGLang ignores them. A prefill leg has none, so only the decode engine would. */
export function checkStreamOptions({ deployment }: Connector, api: GenerationApi, body: BodyIndex): void {
  if (deployment.releases?.program !== "vLLM" || (api !== chat && api !== completions)) return;
  const options = body.value("stream_options");
  if (isAbsent(options) || body.value("stream") === true) return;
  const advice = { is: "but the request is not streamed", fix: "Set stream to true, or leave it out." };
  throw Fault.from("invalid_request", [
    problem("stream_options", options, "no options without a stream", advice),
  ]);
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
  const problems = [...readyMade, ...checkParams(connector, params).problems];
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

/** Checks a whole request as the engine will read it. `recipient` has the id from its header. */
export function checkLegBody(
  connector: Connector,
  api: GenerationApi,
  body: BodyIndex,
  recipient: Recipient,
) {
  const { leg, requestId: headerId } = recipient;
  refuseNestedParams(body, api.nestedParams !== undefined);
  const params = paramsOfLeg(connector, api, body);
  // The header wins, but the engine's clean-up after a refusal reads the body's id.
  const bodyId = body.value("request_id");
  const ids = new Set(
    [api.ignoresHeaders ? undefined : headerId, bodyId].filter((id) => typeof id === "string"),
  );
  const [requestId, otherId] = ids;
  const { problems, warnings } = checkParams(connector, params, { ...recipient, requestId });
  const all = [...problems, ...(otherId === undefined ? [] : readId(connector, otherId, recipient).problems)];
  if (all.length > 0) throw Fault.from("invalid_kv_transfer_params", all);
  const movesKv = legOf(params) !== undefined || (leg !== undefined && !servesAlone(connector, recipient));
  if (!movesKv) return { movesKv, warnings };
  checkStreamOptions(connector, api, body);
  // Which routes to split is the router's choice.
  const unsplittable = connector.kv.unsplittable(api, api.read(body), () => true);
  if (unsplittable) throw Fault.from("cannot_disaggregate", [unsplittableProblem(unsplittable)]);
  return { movesKv, warnings };
}
