// Gathers what the status page shows.

import type { EngineRole } from "../../connectors/peer.ts";
import { type Finding, finding } from "../../doctor/finding.ts";
import { sourceNames } from "../../doctor/fleet/measure-blocks.ts";
import { describeSize } from "../../fleet/block-size.ts";
import type { Engine } from "../../fleet/engine.ts";
import { Link, linkAsJson } from "../../fleet/links.ts";
import type { Pool } from "../../pool/pool.ts";
import type { History } from "../../telemetry/history.ts";
import { describeEngine, describePool, type EngineRoutesOptions } from "../admin/engines.ts";
import type { EngineView, LinkView, StatusView } from "./view.ts";

export interface StatusPageOptions extends EngineRoutesOptions {
  readonly admission: { readonly inFlight: number };
  readonly history: History;
  readonly token: string | undefined;
  /** Those that were made elsewhere, each about the engine that it names. */
  readonly findings: readonly Finding[];
}

/** The time of day at which the pool's clock read `at`. Null for never. */
const timeOf = ({ options: { clock } }: Pool, at: number) =>
  Number.isFinite(at) ? Math.round(Date.now() - (clock.now() - at)) : null;

function findingsOf({ options }: Pool, engine: Engine): Finding[] {
  const found = engine.findings.map(([code, seen]) => finding(code, {}, { evidence: [seen] }));
  // With no key of its own, the proxy passes on each caller's, and is rightly refused itself.
  if (engine.models.isLocked && options.authorization)
    found.push(finding("engine_key_refused", {}, { evidence: ["its /v1/models answers 401 or 403"] }));
  const { best, metric, isMetricStale } = engine.blockSize;
  if (best && metric && isMetricStale) {
    const facts = {
      value: describeSize(best),
      source: sourceNames[best.source],
      version: engine.version?.join("."),
    };
    const evidence = [`vllm:cache_config_info says block_size="${metric.min}"`];
    if (best.min < best.max) evidence.push("`pd-proxy doctor` measures the size more closely");
    found.push(finding("block_size_metric_stale", facts, { evidence }));
  }
  return found;
}

function engineView({ listsOf, findings }: StatusPageOptions, pool: Pool, engine: Engine): EngineView {
  const { name, health, claims } = engine;
  return {
    ...describeEngine(pool, engine),
    findings: [...findings.filter((each) => each.engine === name), ...findingsOf(pool, engine)],
    out_since: engine.isOut ? timeOf(pool, health.lostAt) : null,
    transfers: claims.transfers,
    moves_streams: health.movesStreams,
    drained_here: Boolean(listsOf(pool)?.drains.of(engine)),
  };
}

function linkView(pool: Pool, prefill: Engine, decode: Engine): LinkView | null {
  const { name, links } = pool;
  // A link that was never used may still be taken to be broken.
  const link = links.find(prefill, decode) ?? (links.faultOf(prefill, decode) && new Link(prefill, decode));
  return link ? { pool: name, ...linkAsJson(links, link), worked_at: timeOf(pool, link.workedAt) } : null;
}

export function statusOf(options: StatusPageOptions): StatusView {
  const { pools, admission, history, token } = options;
  const inRole = (role: EngineRole) =>
    pools.flatMap((pool) =>
      pool.fleet.engines
        .filter((engine) => engine.role === role)
        .sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }))
        .map((engine) => ({ pool, engine })),
    );
  const [prefills, decodes] = [inRole("prefill"), inRole("decode")];
  const described = pools.map(describePool);
  return {
    now: Date.now(),
    connector: [...new Set(described.map(({ connector }) => connector))].join(", "),
    needs_token: token !== undefined,
    pools: described,
    in_flight: admission.inFlight,
    queued: history.queued(),
    missing: [...new Set(described.flatMap(({ missing }) => missing))],
    engines: [...prefills, ...decodes, ...inRole("plain")].map(({ pool, engine }) =>
      engineView(options, pool, engine),
    ),
    links: prefills.map(({ pool, engine }) =>
      decodes.map((other) => (other.pool === pool ? linkView(pool, engine, other.engine) : null)),
    ),
    history: history.periods(),
    faults: history.faults.all(),
  };
}
