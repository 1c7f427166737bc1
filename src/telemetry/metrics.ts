// The Prometheus metrics. Every label value comes from the fleet, the file or a fixed list, never from a caller.

import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from "prom-client";
import { catalogue } from "../faults/catalogue.ts";
import type { RequestRecord } from "./record.ts";

interface EngineState {
  readonly name: string;
  readonly role: string;
  readonly isInService: boolean;
  readonly health: { readonly isDraining: boolean; readonly pause: string | undefined };
  readonly isStalled: boolean;
  readonly load: number;
  readonly claims: { readonly detachedLegs: number };
  readonly lent: { readonly detachedLegs: number };
  readonly blockSize: { readonly best: { min: number; max: number; source: string } | undefined };
}

interface LinkState {
  readonly prefill: EngineState;
  readonly decode: EngineState;
}

/** What a pool's scheduler knows of its work and its caches. */
export interface Survey {
  readonly roles: readonly { role: string; queuedMs: number; enginesWanted: number }[];
  readonly engines: readonly { name: string; role: string; cachedTokens: number }[];
}

interface PoolState {
  readonly name: string;
  readonly label: string | undefined;
  isReady(): boolean;
  survey(): Survey;
  readonly engines: readonly EngineState[];
  readonly links: { all(): readonly LinkState[]; stateOf(link: LinkState): string | undefined };
}

/** What the gauges read when they are scraped. */
export interface LiveState {
  pools(): readonly PoolState[];
  readonly admission: { readonly inFlight: number; readonly queued: number };
  readonly budgets: readonly { readonly buffered: number }[];
  readonly journalBudget: { readonly used: number };
  readonly log: { dropped(): number };
}

export type MetricsJson = Awaited<ReturnType<Registry["getMetricsAsJSON"]>>;

type Series = [labels: Record<string, string>, value: number];

/** The pool of the top-level settings has no `pool` label. */
const inPool = <Labels extends object>(pool: string | undefined, labels: Labels) =>
  pool ? { pool, ...labels } : labels;

const seconds = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800];

export class Metrics {
  readonly registry = new Registry();
  /** What a scrape gets. With several workers, it is replaced by one that speaks for them all. */
  text = (): Promise<string> => this.registry.metrics();
  readonly #aboutFleet = new Set<string>();
  readonly #requests = this.#counter("requests_total", "Requests ended", [
    "pool",
    "route",
    "status",
    "outcome",
  ]);
  readonly #faults = this.#counter("faults_total", "Requests that ended in a fault of the catalogue", [
    "code",
  ]);
  readonly #fallbacks = this.#counter("fallbacks_total", "Requests sent to a decode engine alone", [
    "reason",
  ]);
  readonly retries = this.#counter(
    "retries_total",
    "Attempts that followed a failure before the first token",
    [],
  );
  readonly resumes = this.#counter("resumes_total", "Streams that lost or left their engine", ["result"]);
  readonly #legFailures = this.#counter("leg_failures_total", "Legs that failed", [
    "pool",
    "engine",
    "role",
    "kind",
  ]);
  readonly releases = this.#counter("release_legs_total", "Legs sent only to free a prefill's KV", []);
  readonly linkChecks = this.#counter("link_checks_total", "Checks of a link", ["result"]);
  readonly #promptTokens = this.#counter("prompt_tokens_total", "Prompt tokens of finished prefills", [
    "pool",
    "engine",
  ]);
  readonly #cachedTokens = this.#counter("cached_tokens_total", "Those that the engine had cached", [
    "pool",
    "engine",
  ]);
  readonly #keyRequests = this.#counter("key_requests_total", "Requests of a named key", ["key", "outcome"]);
  readonly #keyTokens = this.#counter("key_tokens_total", "Their tokens", ["key", "direction"]);
  readonly #queue = this.#histogram("queue_seconds", "Time waiting for admission or an engine");
  readonly #prefill = this.#histogram("prefill_seconds", "Time from sending a prefill leg to its reply");
  readonly #firstToken = this.#histogram(
    "first_token_seconds",
    "Time from arrival to a stream's first token",
  );
  readonly #total = this.#histogram("request_seconds", "Time from arrival to the end of an admitted request");

  readonly #pools: LiveState["pools"];

  constructor({ pools, admission, budgets, journalBudget, log }: LiveState) {
    this.#pools = pools;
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
      budgets.reduce((sum, { buffered }) => sum + buffered, 0),
    );
    this.#gauge("resume_bytes", "Bytes that streams keep so as to be resumed", () => journalBudget.used);
    this.#seriesGauge("pool_ready", "1 while the pool can serve", [], ({ name, isReady }) => [
      [{ pool: name }, Number(isReady())],
    ]);
    this.#engineGauge("engine_up", "1 while the engine can take work, or is only paused", (named) =>
      Number(named.some(({ isInService }) => isInService)),
    );
    this.#engineGauge("engine_paused", "1 while the admin API has the engine paused or asleep", (named) =>
      Number(named.some(({ health }) => health.pause)),
    );
    this.#engineGauge("engine_draining", "1 while the engine finishes its work and gets no more", (named) =>
      Number(named.every(({ health }) => health.isDraining)),
    );
    this.#engineGauge("engine_stalled", "1 while the engine has work and makes no progress", (named) =>
      Number(named.some(({ isStalled }) => isStalled)),
    );
    this.#engineGauge("engine_load", "Legs open on or promised to the engine", (named) =>
      named.reduce((sum, { load }) => sum + load, 0),
    );
    this.#engineGauge("engine_detached_legs", "Legs with no caller waiting", (named) =>
      named.reduce((sum, { claims, lent }) => sum + claims.detachedLegs - lent.detachedLegs, 0),
    );
    this.#seriesGauge(
      "engine_block_size_tokens",
      "Tokens per KV block",
      ["engine", "role", "source", "bound"],
      ({ engines }) =>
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
      ({ links }) =>
        links.all().flatMap((link): Series[] => {
          const state = links.stateOf(link);
          return state ? [[{ prefill: link.prefill.name, decode: link.decode.name, state }, 1]] : [];
        }),
    );
    this.#seriesGauge(
      "queued_work_seconds",
      "Time that one rank would need for the work that waits",
      ["role"],
      ({ survey }) => survey().roles.map(({ role, queuedMs }) => [{ role }, queuedMs / 1000]),
    );
    this.#seriesGauge("engines_wanted", "Engines that the load calls for", ["role"], ({ survey }) =>
      survey().roles.map(({ role, enginesWanted }) => [{ role }, enginesWanted]),
    );
    this.#seriesGauge(
      "prefix_index_tokens",
      "Tokens that the engine is taken to have cached",
      ["engine", "role"],
      ({ survey }) =>
        survey().engines.map(({ name, role, cachedTokens }) => [{ engine: name, role }, cachedTokens]),
    );
    collectDefaultMetrics({ register: this.registry, eventLoopMonitoringPrecision: 100 });
    // These gauges have a counter's suffix, which promtool refuses, and each only sums another.
    for (const kind of ["handles", "requests", "resources"])
      this.registry.removeSingleMetric(`nodejs_active_${kind}_total`);
  }

  /** A worker's part of a scrape. The primary describes the fleet. */
  async withoutFleet(): Promise<MetricsJson> {
    return (await this.registry.getMetricsAsJSON()).filter(({ name }) => !this.#aboutFleet.has(name));
  }

  watchReplica(replica: { readonly standing: string; readonly followers: number }): void {
    const collect = () => {
      for (const state of ["scheduler", "following", "alone"])
        gauge.set({ state }, Number(state === replica.standing));
    };
    const options = this.#options("scheduler_state", "1 for this replica's part in scheduling");
    const gauge: Gauge = new Gauge({ ...options, labelNames: ["state"], collect });
    this.#gauge("scheduler_followers", "Replicas that this one schedules for", () => replica.followers);
  }

  observe(record: RequestRecord): void {
    const { route, status = 0, outcome, fallback, attempts } = record;
    const pool = attempts.at(-1)?.pool;
    this.#requests.inc(inPool(pool, { route, status, outcome }));
    if (outcome in catalogue) this.#faults.inc({ code: outcome });
    if (record.key_name) {
      const { key_name: key, tokens_in = 0, tokens_out = 0 } = record;
      this.#keyRequests.inc({ key, outcome });
      this.#keyTokens.inc({ key, direction: "in" }, tokens_in);
      this.#keyTokens.inc({ key, direction: "out" }, tokens_out);
    }
    if (fallback) this.#fallbacks.inc({ reason: fallback });
    for (const { pool, prefill_ms } of attempts)
      if (prefill_ms !== undefined) this.#prefill.observe(inPool(pool, {}), prefill_ms / 1000);
    if (record.first_token_ms !== undefined)
      this.#firstToken.observe(inPool(pool, {}), record.first_token_ms / 1000);
    if (record.queue_ms === undefined) return;
    this.#queue.observe(inPool(pool, {}), record.queue_ms / 1000);
    this.#total.observe(inPool(pool, {}), (record.total_ms ?? 0) / 1000);
  }

  /** Apart from `observe`, because a prefill engine may have left by the time that a stream ends. */
  countTokens(
    pool: string | undefined,
    engine: string,
    usage: { promptTokens: number | undefined; cachedTokens: number | undefined },
  ): void {
    if (usage.promptTokens) this.#promptTokens.inc(inPool(pool, { engine }), usage.promptTokens);
    if (usage.cachedTokens) this.#cachedTokens.inc(inPool(pool, { engine }), usage.cachedTokens);
  }

  countLegFailure(pool: string | undefined, { name: engine, role }: EngineState, kind: string): void {
    this.#legFailures.inc(inPool(pool, { engine, role, kind }));
  }

  /** Removes the counts of an engine that has left, unless a replacement carries on under its name. */
  async forget(pool: string | undefined, { name, role }: EngineState): Promise<void> {
    const { values } = await this.#legFailures.get();
    const engines = this.#pools().flatMap(({ label, engines }) => (label === pool ? engines : []));
    if (engines.some((engine) => engine.name === name && engine.role === role)) return;
    for (const { labels } of values)
      if (labels.pool === pool && labels.engine === name && labels.role === role)
        this.#legFailures.remove(labels);
    if (role !== "prefill") return;
    for (const counter of [this.#promptTokens, this.#cachedTokens])
      counter.remove(inPool(pool, { engine: name }));
  }

  #options(name: string, help: string) {
    return { name: `pd_proxy_${name}`, help, registers: [this.registry] };
  }

  #counter<Label extends string>(name: string, help: string, labelNames: Label[]): Counter<Label> {
    return new Counter({ ...this.#options(name, help), labelNames });
  }

  #histogram(name: string, help: string): Histogram {
    const histogram = new Histogram<string>({
      ...this.#options(name, help),
      labelNames: ["pool"],
      buckets: seconds,
    });
    // A rate needs the series to exist before the first request.
    histogram.zero({});
    return histogram;
  }

  #gauge(name: string, help: string, read: () => number): void {
    const gauge: Gauge = new Gauge({ ...this.#options(name, help), collect: () => gauge.set(read()) });
  }

  #seriesGauge(name: string, help: string, labelNames: string[], read: (pool: PoolState) => Series[]): void {
    this.#aboutFleet.add(this.#options(name, help).name);
    const collect = () => {
      gauge.reset();
      for (const pool of this.#pools())
        for (const [labels, value] of read(pool)) gauge.set(inPool(pool.label, labels), value);
    };
    const gauge: Gauge = new Gauge({
      ...this.#options(name, help),
      labelNames: ["pool", ...labelNames],
      collect,
    });
  }

  /** An engine and its replacement may share a name, and so a series: `read` gets all that do. */
  #engineGauge(name: string, help: string, read: (named: readonly EngineState[]) => number): void {
    this.#seriesGauge(name, help, ["engine", "role"], ({ engines }) =>
      Array.from(Map.groupBy(engines, ({ role, name }) => `${role} ${name}`).values(), (named) => {
        const { name: engine, role } = named[0] as EngineState;
        return [{ engine, role }, read(named)];
      }),
    );
  }
}
