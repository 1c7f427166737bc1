// What the primary process and a worker say to each other, apart from placement and admission.

import type { PoolConfig } from "../config/pools.ts";
import type { Secrets } from "../config/secrets.ts";
import type { EngineId, Reading } from "../fleet/engine.ts";
import type { Wanted } from "../fleet/fleet.ts";
import type { CallbackRelay } from "../pool/callbacks.ts";
import type { NamedKey } from "../server/access.ts";
import type { HistoryFeed } from "../telemetry/history-feed.ts";
import type { MetricsJson } from "../telemetry/metrics.ts";
import type { CheckReport, Finding } from "../workers/fleet-mirror.ts";
import type { ProxySettings } from "./services.ts";

/** A worker reads no flag and no file, so one that starts late runs as the others do. */
export interface WorkerSetup {
  readonly settings: ProxySettings;
  readonly secrets: Secrets;
  readonly workers: number;
  readonly isLogReadable: boolean;
  readonly keepsHistory: boolean;
}

/** Pools that follow one another may share a name, and never a key. */
export type PoolKey = number;

export interface PoolOutline extends Pick<PoolConfig, "label" | "roles" | "settings"> {
  readonly key: PoolKey;
  readonly wanted: readonly Wanted[];
}

/** Strings that stand for objects are packed. */
export type ToWorker =
  | [kind: "keys", keys: readonly NamedKey[]]
  | [kind: "pools", outlines: string]
  | [kind: "checks", pool: PoolKey, reports: CheckReport[]]
  | [kind: "stop"]
  | [kind: "hurry"];

export type ToPrimary =
  | [kind: "log", lines: string]
  | [kind: "history", method: keyof HistoryFeed, args: unknown[]]
  | [kind: "finding", pool: PoolKey, finding: Finding]
  | [kind: "inFlight", count: number];

export type PrimaryProcedures = {
  setup(): string;
  gauges(pool: PoolKey, engine: EngineId): Promise<Reading | undefined> | undefined;
  metrics(): Promise<string>;
  callback: CallbackRelay;
};

export type WorkerProcedures = {
  metrics(): Promise<MetricsJson> | undefined;
  callback: CallbackRelay;
};
