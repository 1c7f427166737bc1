// How a request can be served, as its route has worked out.

import type { GenerationSpec } from "../api/generation.ts";
import type { Engine } from "../fleet/engine.ts";
import type { Candidate } from "../pool/balancer.ts";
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
  upstreams(): readonly Upstream[] | Promise<readonly Upstream[]>;
  /** Present for a generation whose legs the proxy builds. */
  readonly spec?: GenerationSpec;
  /** Sends the leg of an attempt on one engine. */
  answer(attempt: Attempt): Promise<Failure | undefined>;
}
