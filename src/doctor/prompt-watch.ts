// Reads how each engine renders prompts when it joins or restarts, and reports the pairs that differ.

import { diagnose } from "../faults/diagnoses.ts";
import type { Engine } from "../fleet/engine.ts";
import type { Link } from "../fleet/links.ts";
import { inBackground } from "../telemetry/background.ts";
import type { ProbeDeps } from "./probe-request.ts";

const tickMs = 250;
// A difference may come from the date in a template, so it is looked at again.
const rereadMs = 5000;
// An engine that is busy, or that takes only callers' keys, is not asked at every tick.
const retryMs = 2000;

export class PromptWatch {
  readonly #deps: ProbeDeps;
  readonly #timer = setInterval(() => this.#tick(), tickMs).unref();
  readonly #askedAt = new WeakMap<Engine, number>();
  /** The reading of each engine that was last compared with the others'. */
  readonly #compared = new WeakMap<Engine, number>();
  readonly #differing = new Set<Link>();
  readonly #reported = new WeakSet<Link>();

  constructor(deps: ProbeDeps) {
    this.#deps = deps;
    this.#tick();
  }

  stop(): void {
    clearInterval(this.#timer);
  }

  #tick(): void {
    const now = performance.now();
    for (const engine of this.#deps.pool.fleet.engines) {
      const { rendering } = engine;
      if (rendering.isStale && !rendering.isLocked) this.#read(engine, retryMs, now);
      if (this.#compared.get(engine) !== rendering.readAt) this.#compare(engine);
    }
    for (const link of this.#differing) this.#follow(link, now);
  }

  #read(engine: Engine, unlessWithinMs: number, now: number): void {
    const { authorization, pool } = this.#deps;
    if (engine.isOut || now - (this.#askedAt.get(engine) ?? Number.NEGATIVE_INFINITY) < unlessWithinMs)
      return;
    this.#askedAt.set(engine, now);
    inBackground(engine.rendering.read(authorization), pool.logger);
  }

  #compare(engine: Engine): void {
    const { fleet, links } = this.#deps.pool;
    this.#compared.set(engine, engine.rendering.readAt);
    for (const other of fleet.engines) {
      if (other.role === engine.role || engine.rendering.firstDifference(other.rendering) < 0) continue;
      const [prefill, decode] = engine.role === "prefill" ? [engine, other] : [other, engine];
      if (prefill.models.sharesBase(decode.models, undefined))
        this.#differing.add(links.between(prefill, decode));
    }
  }

  #follow(link: Link, now: number): void {
    const { links, logger } = this.#deps.pool;
    const { prefill, decode } = link;
    const line = { prefill: prefill.name, decode: decode.name };
    const fault = links.find(prefill, decode) && links.promptFaultOf(prefill, decode);
    if (!fault) {
      this.#differing.delete(link);
      if (this.#reported.delete(link) && links.find(prefill, decode)) {
        logger.info(line, `the engines of link ${link.name} render prompts alike again`);
      }
      return;
    }
    for (const engine of [prefill, decode]) this.#read(engine, rereadMs, now);
    if (this.#reported.has(link) || !prefill.rendering.isComparableTo(decode.rendering)) return;
    this.#reported.add(link);
    const { code, evidence } = fault;
    const { cause, fix } = diagnose(code, fault.facts);
    logger.error(
      { ...line, state: "broken", evidence, code },
      `link ${link.name} is broken. ${cause} ${fix}`,
    );
  }
}
