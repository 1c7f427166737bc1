// The primary process of a proxy with several workers. It schedules for them, checks the engines, and speaks for
// them all in the log, the metrics and the status page.

import type { Worker } from "node:cluster";
import { fileURLToPath } from "node:url";
import { every } from "../clock.ts";
import { ConfigError } from "../config/layer.ts";
import type { Wanted } from "../fleet/fleet.ts";
import { type Channel, tickMs } from "../scheduler/channel.ts";
import { PrefixMerger } from "../scheduler/prefix-merger.ts";
import { Session } from "../scheduler/session.ts";
import type { NamedKey } from "../server/access.ts";
import type { HistoryFeed } from "../telemetry/history-feed.ts";
import type { Log } from "../telemetry/log.ts";
import { checkReportsOf } from "../workers/fleet-mirror.ts";
import { Calls, channelOver, pack } from "../workers/ipc.ts";
import { MetricsMerger } from "../workers/metrics-merger.ts";
import { AdmissionLender } from "../workers/shared-admission.ts";
import { Supervisor } from "../workers/supervisor.ts";
import type { FrontEnd, ServingContext } from "./front-end.ts";
import { reservePort } from "./listen.ts";
import type { RunningPool } from "./running-pool.ts";
import type {
  PoolKey,
  PoolOutline,
  PrimaryProcedures,
  ToPrimary,
  ToWorker,
  WorkerProcedures,
  WorkerSetup,
} from "./worker-protocol.ts";

// Its leases would keep the queue from moving, so a frozen worker is ended.
const mostSilentTicks = 30_000 / tickMs;
const ticksPerReport = 2;

interface Attended {
  readonly worker: Worker;
  readonly channel: Channel;
  readonly calls: Calls<WorkerProcedures, PrimaryProcedures>;
  readonly session: Session;
  /** Undefined until it is ready to hear of the pools. */
  inFlight: number | undefined;
  outlines: string | undefined;
  namedKeys: readonly NamedKey[] | undefined;
}

export class Primary {
  readonly #context: ServingContext;
  readonly #running: readonly RunningPool[];
  readonly #log: Log;
  readonly #count: number;
  readonly #lender: AdmissionLender;
  readonly #metrics: MetricsMerger;
  readonly #prefixes: PrefixMerger;
  readonly #attended = new Map<number, Attended>();
  readonly #keys = new WeakMap<RunningPool, PoolKey>();
  #outlines = { of: [] as (readonly Wanted[])[], packed: "" };
  #lastKey = 0;
  #ticks = 0;

  constructor(context: ServingContext, running: readonly RunningPool[], log: Log, count: number) {
    const { clock, metrics, callbacks, pools } = context.services;
    const { max_in_flight, max_queued } = context.settings;
    this.#context = context;
    this.#running = running;
    this.#log = log;
    this.#count = count;
    this.#lender = new AdmissionLender(clock, max_in_flight, max_queued, count);
    this.#metrics = new MetricsMerger(clock);
    this.#prefixes = new PrefixMerger(clock);
    const hasEngine = (name: string) =>
      pools.some(({ fleet }) => fleet.engines.some((each) => each.name === name));
    metrics.text = async () => this.#metrics.merge(await metrics.registry.getMetricsAsJSON(), hasEngine);
    callbacks.relayFrom("0.", async (token, body) => {
      const owner = this.#attended.get(Number.parseInt(token, 10));
      return owner ? owner.calls.call("callback", token, body) : null;
    });
  }

  get inFlight(): number {
    return this.#attended.values().reduce((sum, { inFlight = 0 }) => sum + inFlight, 0);
  }

  get queued(): number {
    return this.#lender.queued;
  }

  async start(history: HistoryFeed | undefined): Promise<FrontEnd> {
    const { services, settings, secrets } = this.#context;
    const { clock, logger } = services;
    const { url, port } = await reservePort({
      ...settings,
      isTls: secrets.tls !== undefined,
      flagPrefix: "--",
    });
    const setup: WorkerSetup = {
      settings: { ...settings, port },
      secrets,
      workers: this.#count,
      isLogReadable: this.#log.isReadable,
      keepsHistory: history !== undefined,
    };
    const program = fileURLToPath(import.meta.resolve("./worker.js"));
    const attend = (worker: Worker) => this.#attend(worker, pack(setup), history);
    const supervisor = new Supervisor({ clock, logger, program, attend });
    const stopTicking = every(clock, tickMs, () => this.#tick());
    if (!(await supervisor.start(this.#count)))
      throw new ConfigError("A worker ended as it started. Its error is above.");
    services.callbacks.listenOn(url);
    const stop: FrontEnd["stop"] = async (hurry, onClosing) => {
      const tellAll = (message: ToWorker) => {
        for (const { channel } of this.#attended.values()) channel.send(message);
      };
      const cancel = clock.after(1000 * settings.shutdown_delay, () => onClosing?.());
      tellAll(["stop"]);
      hurry.addEventListener("abort", () => tellAll(["hurry"]));
      await supervisor.ended();
      cancel();
      onClosing?.();
      stopTicking();
    };
    return { url, stop };
  }

  #attend(worker: Worker, setup: string, history: HistoryFeed | undefined): () => void {
    const { clock, pools, keyLimits, metrics, callbacks, control } = this.#context.services;
    const channel = channelOver(worker, clock);
    const engineOf = (key: PoolKey, id: string) =>
      this.#running.find((each) => this.#keys.get(each) === key)?.pool.fleet.engineOf(id);
    const calls = new Calls<WorkerProcedures, PrimaryProcedures>(channel, {
      setup: () => setup,
      gauges(key, id) {
        const engine = engineOf(key, id);
        return engine && new Promise((resolve) => engine.readingListeners.push(resolve));
      },
      metrics: () => metrics.text(),
      callback: (token, body) => callbacks.takeRelayed(token, body),
    });
    const session = new Session(
      { clock, pools, keyLimits, prefixes: this.#prefixes, peer: "worker" },
      channel,
    );
    const attended: Attended = {
      worker,
      channel,
      calls,
      session,
      inFlight: undefined,
      outlines: undefined,
      namedKeys: undefined,
    };
    channel.on<ToPrimary>({
      log: ([, line]) => this.#log.write(line),
      history: ([, method, args]) =>
        history &&
        Reflect.apply(
          history[method],
          history,
          args.map((arg) => arg ?? undefined),
        ),
      finding: ([, key, [id, code, evidence]]) => engineOf(key, id)?.noteFinding(code, evidence),
      inFlight: ([, count]) => {
        attended.inFlight = count;
      },
    });
    const source = { readMetrics: async () => (await calls.call("metrics")) ?? null };
    const takeBackPlaces = this.#lender.serve(channel);
    const disconnect = control.connect(channel);
    this.#metrics.add(source);
    this.#attended.set(worker.id, attended);
    return () => {
      this.#attended.delete(worker.id);
      this.#metrics.remove(source);
      takeBackPlaces();
      disconnect();
      session.end();
      calls.end();
    };
  }

  #tick(): void {
    const outlines = this.#packedOutlines();
    const now = this.#context.services.clock.now();
    const { named } = this.#context.keys;
    const isReportDue = ++this.#ticks % ticksPerReport === 0;
    const reports = (isReportDue ? this.#running : []).map(
      (each): ToWorker => ["checks", this.#keys.get(each) as PoolKey, checkReportsOf(each.pool.fleet, now)],
    );
    for (const attended of this.#attended.values()) {
      const { worker, channel, session, inFlight } = attended;
      if (++channel.silentTicks > mostSilentTicks) worker.process.kill("SIGKILL");
      if (inFlight === undefined) continue;
      // A worker listens only once it has its pools, so these go first.
      if (attended.namedKeys !== named) channel.send(["keys", named] satisfies ToWorker);
      attended.namedKeys = named;
      if (attended.outlines !== outlines) channel.send(["pools", outlines] satisfies ToWorker);
      attended.outlines = outlines;
      for (const report of reports) channel.send(report);
      session.tick();
    }
  }

  #packedOutlines(): string {
    const of = this.#running.map(({ pool }) => pool.fleet.wanted);
    const known = this.#outlines.of;
    if (of.length === known.length && of.every((wanted, at) => wanted === known[at]))
      return this.#outlines.packed;
    const outlines = this.#running.map((each): PoolOutline => {
      const { label, roles, settings } = each.config;
      const wanted = each.pool.fleet.wanted.map(({ spec, sources, drain }) => ({ spec, sources, drain }));
      return {
        key: this.#keys.getOrInsertComputed(each, () => ++this.#lastKey),
        label,
        roles,
        settings,
        wanted,
      };
    });
    this.#outlines = { of, packed: pack(outlines) };
    return this.#outlines.packed;
  }
}
