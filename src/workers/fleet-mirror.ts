// Lets a worker lean on the primary's health checks. It checks an engine itself only when something about that
// engine has changed, so whatever it believes of one, it has learnt by the usual means.

import type { Clock } from "../clock.ts";
import type { DiagnosisCode } from "../faults/diagnoses.ts";
import type { Engine, EngineId, Reading } from "../fleet/engine.ts";
import type { Fleet } from "../fleet/fleet.ts";
import { GaugeReader } from "../fleet/gauges.ts";
import type { Outage } from "../fleet/health.ts";
import { checkIntervalMs } from "../fleet/monitor.ts";
import { inBackground } from "../telemetry/background.ts";
import type { Logger } from "../telemetry/log.ts";

/** What the primary's checks have shown of one engine. `facts` changes with anything else that a check reads. */
export type CheckReport = [
  engine: EngineId,
  outage: Outage | null,
  silentMs: number,
  restartEpoch: number,
  disconnects: number,
  facts: string,
];

export type Finding = [engine: EngineId, code: DiagnosisCode, evidence: string];

export const checkReportsOf = ({ engines }: Fleet, now: number): CheckReport[] =>
  engines
    .filter(({ health }) => health.isChecked)
    .map(({ id, health, ranks, models }) => [
      id,
      health.outage ?? null,
      Math.round(now - health.heardAt),
      health.restartEpoch,
      health.disconnects,
      [ranks.length, ...(models.cards?.keys() ?? [])].join(),
    ]);

// After this long without a report, the primary has stopped checking.
const staleMs = 4 * checkIntervalMs;

interface Mirrored {
  readonly gauges: GaugeReader;
  report: CheckReport;
  reportedAt: number;
  /** This worker's own counts, as of its last check and the last report. */
  checkedAtDisconnects: number | undefined;
  restartEpoch: number;
  findings: number;
}

export interface MirrorOptions {
  readonly clock: Clock;
  readonly logger: Logger;
  readGauges(engine: EngineId): Promise<Reading | undefined>;
  tell(finding: Finding): void;
}

export class FleetMirror {
  readonly #fleet: Fleet;
  readonly #options: MirrorOptions;
  readonly #mirrored = new WeakMap<Engine, Mirrored>();

  constructor(fleet: Fleet, options: MirrorOptions) {
    this.#fleet = fleet;
    this.#options = options;
    fleet.isVouchedFor = (engine) => this.#vouchesFor(engine);
  }

  take(reports: readonly CheckReport[]): void {
    for (const report of reports) {
      const engine = this.#fleet.engineOf(report[0]);
      if (engine) this.#apply(engine, report);
    }
  }

  #apply(engine: Engine, report: CheckReport): void {
    const { clock, logger, readGauges, tell } = this.#options;
    const { id, health, findings } = engine;
    const [, outage, silentMs, restartEpoch, disconnects, facts] = report;
    const now = clock.now();
    const mirrored = this.#mirrored.getOrInsertComputed(engine, () => ({
      gauges: new GaugeReader(clock, engine, () => readGauges(id)),
      report,
      reportedAt: now,
      checkedAtDisconnects: undefined,
      restartEpoch: health.restartEpoch,
      findings: 0,
    }));
    const [, , , epochBefore, disconnectsBefore, factsBefore] = mirrored.report;
    if (outage) health.checkEnded(outage);
    if (restartEpoch !== epochBefore && health.restartEpoch === mirrored.restartEpoch) health.restartSeen();
    // This worker may have had no connection open to lose.
    if (disconnects !== disconnectsBefore) health.connectionReset();
    if (restartEpoch !== epochBefore || facts !== factsBefore) mirrored.checkedAtDisconnects = undefined;
    if (now - silentMs > health.heardAt) health.hear(now - silentMs);
    if (findings.length !== mirrored.findings)
      for (const [code, evidence] of findings) tell([id, code, evidence]);
    Object.assign(mirrored, {
      report,
      reportedAt: now,
      restartEpoch: health.restartEpoch,
      findings: findings.length,
    });
    if (!engine.isOut) inBackground(mirrored.gauges.read(), logger);
  }

  /** False also notes that a check is about to be made. */
  #vouchesFor(engine: Engine): boolean {
    const mirrored = this.#mirrored.get(engine);
    if (!mirrored || this.#options.clock.now() - mirrored.reportedAt > staleMs) return false;
    if (mirrored.report[1]) return true;
    const isCurrent = !engine.isOut && mirrored.checkedAtDisconnects === engine.health.disconnects;
    mirrored.checkedAtDisconnects = engine.health.disconnects;
    return isCurrent;
  }
}
