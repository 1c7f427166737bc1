import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from "prom-client";
import { catalogue } from "../faults/catalogue.ts";
import type { AttemptRecord, RequestRecord } from "./record.ts";

interface EngineState {
  readonly name: string;
  readonly role: string;
  readonly usable: boolean;
  readonly isDraining: boolean;
  readonly isStalled: boolean;
  readonly load: number;
  readonly detachedLegs: number;
  readonly blockSize: { readonly best: { min: number; max: number; source: string } | undefined };
}

interface LinkState {
  readonly prefill: EngineState;
  readonly decode: EngineState;
}

/** What the gauges read when they are scraped. */
export interface LiveState {
  readonly engines: readonly EngineState[];
  readonly links: { all(): readonly LinkState[]; stateOf(link: LinkState): string | undefined };
  readonly admission: { readonly inFlight: number; readonly queued: number };
  readonly budgets: readonly { readonly held: number }[];
  readonly log: { dropped(): number };
}

type Series = [labels: Record<string, string>, value: number];

const seconds = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800];

/** Every label value comes from the fleet or a fixed list, never from a caller. */
export class Metrics {
  readonly registry = new Registry();
  readonly #requests = this.#counter("requests_total", "Requests ended", ["route", "status", "outcome"]);
  readonly #faults = this.#counter("faults_total", "Requests that ended in a fault of the catalogue", [
    "code",
  ]);
  readonly #fallbacks = this.#counter("fallbacks_total", "Requests sent to a decode engine alone", [
    "reason",
  ]);
  readonly #retries = this.#counter("retries_total", "Attempts after a request's first", []);
  readonly legFailures = this.#counter("leg_failures_total", "Legs that failed", ["engine", "role", "kind"]);
  readonly releases = this.#counter("release_legs_total", "Legs sent only to free a prefill's KV", []);
  readonly linkChecks = this.#counter("link_checks_total", "Checks of a link", ["result"]);
  readonly #promptTokens = this.#counter("prompt_tokens_total", "Prompt tokens of finished prefills", [
    "engine",
  ]);
  readonly #cachedTokens = this.#counter("cached_tokens_total", "Those that the engine had cached", [
    "engine",
  ]);
  readonly #queue = this.#histogram("queue_seconds", "Time waiting for admission or an engine");
  readonly #prefill = this.#histogram("prefill_seconds", "Time from sending a prefill leg to its reply");
  readonly #firstToken = this.#histogram(
    "first_token_seconds",
    "Time from arrival to a stream's first token",
  );
  readonly #total = this.#histogram("request_seconds", "Time from arrival to the end of an admitted request");

  readonly #engines: readonly EngineState[];

  constructor({ engines, links, admission, budgets, log }: LiveState) {
    this.#engines = engines;
    this.#gauge("requests_in_flight", "Requests admitted and not ended", () => admission.inFlight);
    this.#gauge("requests_queued", "Requests waiting for admission or an engine", () => admission.queued);
    new Counter({
      ...this.#options("log_lines_dropped_total", "Log lines that could not be written"),
      collect() {
        this.reset();
        this.inc(log.dropped());
      },
    });
    this.#gauge("held_bytes", "Bytes of bodies and replies held", () =>
      budgets.reduce((sum, { held }) => sum + held, 0),
    );
    this.#engineGauge("engine_up", "1 while the engine can take work", (named) =>
      Number(named.some(({ usable }) => usable)),
    );
    this.#engineGauge("engine_draining", "1 while the engine finishes its work and gets no more", (named) =>
      Number(named.every(({ isDraining }) => isDraining)),
    );
    this.#engineGauge("engine_stalled", "1 while the engine has work and makes no progress", (named) =>
      Number(named.some(({ isStalled }) => isStalled)),
    );
    this.#engineGauge("engine_load", "Legs open on or promised to the engine", (named) =>
      named.reduce((sum, { load }) => sum + load, 0),
    );
    this.#engineGauge("engine_detached_legs", "Legs with no caller waiting", (named) =>
      named.reduce((sum, { detachedLegs }) => sum + detachedLegs, 0),
    );
    this.#seriesGauge(
      "engine_block_size_tokens",
      "Tokens per KV block",
      ["engine", "role", "source", "bound"],
      () =>
        engines.flatMap(({ name, role, blockSize: { best } }) => {
          if (!best) return [];
          const { min, max, source } = best;
          const bounds = Object.entries(min === max ? { exact: min } : { min, max });
          return bounds
            .filter(([, size]) => Number.isFinite(size))
            .map(([bound, size]): Series => [{ engine: name, role, source, bound }, size]);
        }),
    );
    this.#seriesGauge(
      "link_state",
      "1 for the state of each checked link",
      ["prefill", "decode", "state"],
      () =>
        links.all().flatMap((link): Series[] => {
          const state = links.stateOf(link);
          return state ? [[{ prefill: link.prefill.name, decode: link.decode.name, state }, 1]] : [];
        }),
    );
    collectDefaultMetrics({ register: this.registry, eventLoopMonitoringPrecision: 100 });
    // These gauges have a counter's suffix, which promtool refuses, and each only sums another.
    for (const kind of ["handles", "requests", "resources"])
      this.registry.removeSingleMetric(`nodejs_active_${kind}_total`);
  }

  observe(record: RequestRecord): void {
    const { route, status = 0, outcome, fallback, attempts } = record;
    this.#requests.inc({ route, status, outcome });
    if (outcome in catalogue) this.#faults.inc({ code: outcome });
    if (fallback) this.#fallbacks.inc({ reason: fallback });
    if (attempts.length > 1) this.#retries.inc(attempts.length - 1);
    for (const { prefill_ms } of attempts)
      if (prefill_ms !== undefined) this.#prefill.observe(prefill_ms / 1000);
    if (record.first_token_ms !== undefined) this.#firstToken.observe(record.first_token_ms / 1000);
    if (record.queue_ms === undefined) return;
    this.#queue.observe(record.queue_ms / 1000);
    this.#total.observe((record.total_ms ?? 0) / 1000);
  }

  /** Apart from `observe`, because a prefill engine may have left by the time that a stream ends. */
  countTokens({ prefill: engine = "", prompt_tokens, cached_tokens }: AttemptRecord): void {
    if (prompt_tokens) this.#promptTokens.inc({ engine }, prompt_tokens);
    if (cached_tokens) this.#cachedTokens.inc({ engine }, cached_tokens);
  }

  /** Removes the counts of an engine that has left, unless a replacement carries on under its name. */
  async forget({ name, role }: EngineState): Promise<void> {
    const { values } = await this.legFailures.get();
    if (this.#engines.some((engine) => engine.name === name && engine.role === role)) return;
    for (const { labels } of values)
      if (labels.engine === name && labels.role === role) this.legFailures.remove(labels);
    if (role !== "prefill") return;
    for (const counter of [this.#promptTokens, this.#cachedTokens]) counter.remove({ engine: name });
  }

  #options(name: string, help: string) {
    return { name: `pd_proxy_${name}`, help, registers: [this.registry] };
  }

  #counter<Label extends string>(name: string, help: string, labelNames: Label[]): Counter<Label> {
    return new Counter({ ...this.#options(name, help), labelNames });
  }

  #histogram(name: string, help: string): Histogram {
    return new Histogram({ ...this.#options(name, help), buckets: seconds });
  }

  #gauge(name: string, help: string, read: () => number): void {
    const gauge: Gauge = new Gauge({ ...this.#options(name, help), collect: () => gauge.set(read()) });
  }

  #seriesGauge(name: string, help: string, labelNames: string[], read: () => Series[]): void {
    const collect = () => {
      gauge.reset();
      for (const [labels, value] of read()) gauge.set(labels, value);
    };
    const gauge: Gauge = new Gauge({ ...this.#options(name, help), labelNames, collect });
  }

  /** An engine and its replacement may share a name, and so a series: `read` gets all that do. */
  #engineGauge(name: string, help: string, read: (named: readonly EngineState[]) => number): void {
    this.#seriesGauge(name, help, ["engine", "role"], () => {
      const series = new Map<string, [EngineState, ...EngineState[]]>();
      for (const engine of this.#engines) {
        const labels = `${engine.role} ${engine.name}`;
        series.set(labels, [engine, ...(series.get(labels) ?? [])]);
      }
      return Array.from(series.values(), (named) => [
        { engine: named[0].name, role: named[0].role },
        read(named),
      ]);
    });
  }
}
