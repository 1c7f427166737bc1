// How a request can be served, as its route has worked out.

import type { BodyIndex } from "../api/body-index.ts";
import type { GenerationSpec } from "../api/generation.ts";
import type { Engine } from "../fleet/engine.ts";
import type { Candidate } from "../pool/balancer.ts";
import type { Request } from "../request/request.ts";
import type { Attempt } from "./attempt.ts";
import type { Failure } from "./failure.ts";

export interface Upstream extends Candidate {
  /** Why a decode engine serves it alone, where the pool splits other requests. */
  readonly fallback?: string | undefined;
  /** Set where one engine has what it asks for, and must answer even while it drains. */
  readonly only?: Engine | undefined;
}

export interface Plan {
  /** Never empty. It is asked again if another pool gains an engine meanwhile. */
  upstreams(request: Request): readonly Upstream[] | Promise<readonly Upstream[]>;
  /** Present for a generation whose legs the proxy builds. */
  readonly spec?: GenerationSpec;
  /** Present for several choices or prompts. Gives nothing where one engine should answer them all. */
  readonly fanOut?: (() => Promise<FanOut | undefined>) | undefined;
  /** Sends the leg of an attempt on one engine. */
  answer(attempt: Attempt, spec: GenerationSpec | undefined): Promise<Failure | undefined>;
}

export interface FanOut {
  /** A body for each choice of each prompt. */
  readonly prompts: readonly (readonly BodyIndex[])[];
  plan(sibling: Request): Plan;
}
