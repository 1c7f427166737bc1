import type { Role } from "../connectors/connector.ts";
import { Fault } from "../faults/fault.ts";
import type { Engine, Rank } from "../fleet/engine.ts";
import type { Wishes } from "../scheduler/scheduler.ts";
import type { Failure } from "./failure.ts";
import type { Services } from "./services.ts";

export const maxAttempts = 3;

/** One request's failures so far, and whether another attempt is worth making. */
export class Failover implements Wishes {
  readonly avoid = new Set<Engine>();
  readonly named: readonly Rank[] | undefined;
  readonly #services: Services;
  readonly #suspects: Engine[] = [];
  #attempts = 0;

  constructor(services: Services, named?: readonly Rank[]) {
    this.#services = services;
    this.named = named;
    services.retryBudget.noteRequest();
  }

  accepts(): boolean {
    return true;
  }

  choose(role: Role): Rank | undefined {
    return this.#services.scheduler.choose(role, this, performance.now());
  }

  note({ kind, engine }: Failure): void {
    if (!engine || kind === "refused") return;
    this.#services.metrics.legFailures.inc({ engine: engine.name, role: engine.role, kind });
    this.avoid.add(engine);
    if (kind !== "broken" && kind !== "timeout") return;
    engine.legFailed(performance.now());
    this.#suspects.push(engine);
  }

  /** Only now is it clear that the earlier failures were the engines', not the request's. */
  succeeded(engine: Engine): void {
    engine.legSucceeded();
    for (const suspect of this.#suspects) {
      if (suspect !== engine && suspect.role === engine.role) suspect.blame(performance.now());
    }
  }

  allowsRetry({ kind, engine, unsent }: Failure): boolean {
    if (!engine || kind === "stopped" || kind === "refused") return false;
    // An engine that cannot be reached is out at once, so these retries end by themselves.
    if (kind === "lost" && unsent) return true;
    if (++this.#attempts >= maxAttempts) return false;
    if (kind === "lost") return true;
    const now = performance.now();
    const next = this.#services.scheduler.peek(engine.role, this, now)?.engine;
    const untried = next && !this.avoid.has(next) ? next : undefined;
    // Waiting on the same engine again, or pressing a busy one, would only add to its trouble.
    if (!untried && kind !== "broken") return false;
    if (untried && kind !== "busy" && untried.failuresInRow === 0) return true;
    return this.#services.retryBudget.trySpend(now);
  }

  noEngine(role: Role): Failure {
    const { fleet } = this.#services;
    const named = this.named?.[0]?.engine;
    const summary =
      named && role === "prefill"
        ? `The prefill engine that kv_transfer_params names, ${named.name}, is not usable.`
        : fleet.explainMissing(role);
    return { kind: "stopped", summary, fault: new Fault("no_engine_available", summary) };
  }
}
