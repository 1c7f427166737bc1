// The table of engines.

import type { EngineView, PoolView, StatusView } from "../view.ts";
import { type Child, html } from "./dom.ts";
import { drainControl } from "./drain.ts";
import { brokenLinks } from "./pairs.ts";
import { badge, counted, quiet, someOf } from "./words.ts";

const columns = ["Engine", "Health", "Load", "Advertised", "Block size", "Service"];

const sizeSources: Readonly<Record<string, string>> = {
  engine_reply: "from its reply",
  server_info: "from /server_info",
  block_ids: "from block ids",
  cached_tokens: "measured",
  metric: "from its metric",
  doubtful_metric: "its metric, which may be stale",
};

const small = (text: string) => html("small", {}, text);

/** A prefill engine with no open leg may still have KV that a decode engine is yet to read. */
function drainProgress({ idle, load, transfers, moves_streams }: EngineView): Child[] {
  if (idle) return [badge("good", "drained"), small("idle, safe to stop")];
  const work = load > 0 ? `${counted(load, "leg")} open` : `holds KV for ${counted(transfers, "request")}`;
  return [
    badge("wary", "draining"),
    small(`do not stop yet: ${work}${moves_streams ? ", moving streams" : ""}`),
  ];
}

function health(engine: EngineView, broken: number): Child[] {
  const { healthy, draining, pause, stalled, reason, findings } = engine;
  if (!reason) {
    const doubts = [
      broken > 0 && `${counted(broken, "link")} broken`,
      ...findings.map(({ code }) => code),
    ].filter(Boolean);
    return doubts.length > 0 ? [badge("wary", "up"), small(doubts.join(", "))] : [badge("good", "up")];
  }
  if (draining) return healthy ? drainProgress(engine) : [badge("out", "down"), small(reason)];
  if (pause && healthy) return [badge("wary", pause), small(reason)];
  if (stalled && healthy) return [badge("bad", "stalled"), small(reason)];
  return [badge("bad", healthy ? "full" : "down"), small(reason)];
}

function advertisedAddress({ advertised = {} }: EngineView): Child[] {
  const known = Object.entries(advertised).filter(([key, value]) => value && /hosts?$|port$|addr$/.test(key));
  if (known.length === 0) return [small("not reported")];
  const hosts = known
    .filter(([key]) => !key.endsWith("port"))
    .map(([, host]) => String(host).replace("http://", ""));
  const ports = known
    .filter(([key]) => key.endsWith("port"))
    .map(([key, port]) => `${key.replace(/^remote_|_port$/g, "")} ${port}`);
  return [hosts.join(", "), small(ports.join(", "))];
}

function blockSize({ block_size: size }: EngineView): Child[] {
  if (!size) return [small("not known")];
  const { min, max, source, metric, metric_is_stale } = size;
  const range = max === null ? `at least ${min}` : `${min} to ${max}`;
  const stale = metric_is_stale ? `; its metric's ${metric} is stale` : "";
  return [min === max ? String(min) : range, small((sizeSources[source] ?? source) + stale)];
}

export function engineTable(status: StatusView): Child[] {
  const { engines } = status;
  if (engines.length === 0) return [quiet("No engine has been configured or discovered yet.")];
  const max = Math.max(8, ...engines.map(({ load }) => load));
  const hasPools = status.pools.length > 1;
  const broken = brokenLinks(status);
  const brokenOf = (engine: EngineView) => broken.filter(({ ends }) => ends.includes(engine)).length;
  const row = (engine: EngineView) => {
    const { name, pool, role, url, load } = engine;
    const meter = html("progress", { value: load, max, "aria-hidden": true });
    const cells = [
      health(engine, brokenOf(engine)),
      [String(load), meter],
      advertisedAddress(engine),
      blockSize(engine),
      drainControl(engine),
    ];
    return html(
      "tr",
      {},
      html("th", { scope: "row" }, name, small(`${hasPools ? `${pool} · ` : ""}${role} · ${url}`)),
      ...cells.map((cell, index) => html("td", { "data-label": columns[index + 1] }, ...cell)),
    );
  };
  const troubleOf = (engine: EngineView) =>
    engine.reason ? engines.length : brokenOf(engine) + engine.findings.length;
  const rows = engines.toSorted((a, b) => troubleOf(b) - troubleOf(a)).map(row);
  const head = html("tr", {}, ...columns.map((column) => html("th", { scope: "col" }, column)));
  const table = html("table", {}, html("thead", {}, head), html("tbody", {}, ...rows));
  const tally = ({ name, connector, roles, models }: PoolView) => {
    const counts = roles.map((role) => {
      const ofRole = engines.filter((engine) => engine.pool === name && engine.role === role);
      return `${ofRole.filter(({ reason }) => !reason).length} of ${ofRole.length} ${role}`;
    });
    const about = hasPools
      ? ` in ${name} (${[connector, someOf(models)].filter(Boolean).join(", for ")})`
      : "";
    return quiet(`Usable${about}: ${counts.join(", ")}`);
  };
  return [...status.pools.map(tally), html("div", { class: "scrolls", tabindex: 0 }, table)];
}
