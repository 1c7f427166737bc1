// The routes that go to one engine, and the routes and headers that the operator adds.

import type { Edits } from "../api/body-index.ts";
import { openAi } from "../api/dialect.ts";
import { isTrue } from "../api/fields.ts";
import { modelOf } from "../api/generation.ts";
import { anthropic } from "../api/routes/messages.ts";
import {
  audioPaths,
  type Effort,
  jsonPaths,
  optionalGeneratingPaths,
  readOnlyPaths,
} from "../api/routes/others.ts";
import { refuseNestedParams, withoutOwnedMembers } from "../api/smuggling.ts";
import { withoutSglangMembers } from "../connectors/sglang.ts";
import { type Answer, sendAnswer } from "../exchange/answer.ts";
import type { Plan } from "../exchange/plan.ts";
import { Fault } from "../faults/fault.ts";
import type { Request } from "../request/request.ts";
import { poolsServing, type ServingPool } from "./models.ts";
import { servesAlone } from "./plan-generation.ts";
import { bodyOf, type Route, type Target } from "./route.ts";

// A plain pool's engines may be of either kind.
const withoutOwned: Edits = { ...withoutOwnedMembers, ...withoutSglangMembers };

/** Under some connectors a generation that has no transfer hangs or kills an engine. */
function ableToGenerate(serving: ServingPool[], path: string): ServingPool[] {
  const able = serving.filter(({ pool, model }) => servesAlone(pool, model));
  if (able.length > 0) return able;
  const cause = `${path} cannot be split, and these engines generate only with a transfer.`;
  throw new Fault("cannot_disaggregate", `${cause} Serve its model from a pool of plain engines.`);
}

/** Asks any engine that serves the model. A light request takes no turn from generations. */
function anyEngine(answer: Answer, effort: Effort, asked?: string): Plan {
  return {
    async upstreams(request) {
      const serving = await poolsServing(request, request.services.pools, asked, "some role");
      const generates = effort === "generating";
      return (generates ? ableToGenerate(serving, answer.path) : serving).map(({ pool, model }) => ({
        pool,
        demand: { want: generates ? pool.answeringRole : "any", model, isLight: effort === "light" },
      }));
    },
    answer: (attempt) => sendAnswer(attempt, answer, withoutOwned).result,
  };
}

function planPost(request: Request, answer: Answer, effort: Effort): Plan {
  refuseNestedParams(bodyOf(request));
  return anyEngine(answer, effort, modelOf(bodyOf(request)));
}

export function get(path: string): Route {
  return { method: "GET", path, hasBody: false, plan: () => anyEngine({ path }, "light") };
}

function post(path: string, effort: Effort): Route {
  const dialect = path.startsWith("/v1/messages/") ? anthropic : undefined;
  const plan = (request: Request) => planPost(request, { path }, effort);
  return { method: "POST", path, hasBody: true, dialect, plan };
}

/** A transcription streams in the manner of a chat. Whole, it may be text of any kind. */
function audio(path: string): Route {
  const plan = (request: Request) => {
    request.isStreamed = isTrue(bodyOf(request).value("stream"));
    return planPost(
      request,
      request.isStreamed ? { path, reader: { dialect: openAi } } : { path },
      "generating",
    );
  };
  return { method: "POST", path, hasBody: true, takesForm: "only", plan };
}

export const passThroughRoutes: readonly Route[] = [
  ...readOnlyPaths.map(get),
  ...Object.entries(jsonPaths).flatMap(([effort, paths]) =>
    paths.map((path) => post(path, effort as Effort)),
  ),
  ...audioPaths.map(audio),
];

function withQuery(path: string, { query }: Target): string {
  const pairs = Object.entries(query)
    .filter(([key]) => !Object.hasOwn(withoutOwned, key))
    .flatMap(([key, values]) => [values].flat().map((value): [string, string] => [key, String(value)]));
  return pairs.length > 0 ? `${path}?${new URLSearchParams(pairs)}` : path;
}

function added(path: string): Route[] {
  const effort = optionalGeneratingPaths.includes(path) ? "generating" : "pooling";
  return [
    { ...get(path), plan: (_request, target) => anyEngine({ path: withQuery(path, target) }, "light") },
    {
      ...post(path, effort),
      takesForm: "too",
      plan: (request, target) => planPost(request, { path: withQuery(path, target) }, effort),
    },
  ];
}

function forwarding(names: readonly string[], route: Route): Route {
  const plan: Route["plan"] = (request, target) => {
    for (const name of names) request.legHeaders[name] = target.headers[name]?.toString();
    return route.plan(request, target);
  };
  return { ...route, plan };
}

export interface Additions {
  readonly pass_through: readonly string[];
  readonly forward_header: readonly string[];
}

/** A path that is served already stays as it is. */
export function withAdditions(routes: readonly Route[], additions: Additions): readonly Route[] {
  const { pass_through: paths, forward_header: names } = additions;
  const more = new Set(paths).difference(new Set(routes.map(({ path }) => path)));
  const all = [...routes, ...more.values().flatMap(added)];
  return names.length > 0 ? all.map((route) => forwarding(names, route)) : all;
}
