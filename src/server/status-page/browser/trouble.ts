// What is wrong now: the headline, and a card for each cause.

import type { EngineView, FindingView, StatusView } from "../view.ts";
import { type Child, html } from "./dom.ts";
import { brokenLinks } from "./pairs.ts";
import { lastMinute } from "./traffic.ts";
import {
  badge,
  capitalised,
  counted,
  fixLine,
  percent,
  quiet,
  someOf,
  type Tone,
  when,
  withCommands,
} from "./words.ts";

const mostShown = 4;
const mostCauses = 2;

const inPool = ({ pools }: StatusView, name: string) => (pools.length > 1 ? ` in ${name}` : "");

const isPaused = ({ pause, healthy }: EngineView) => pause !== null && healthy;

const outEngines = ({ engines }: StatusView) =>
  engines.filter((engine) => engine.reason && !engine.draining && !isPaused(engine));

const findingsIn = ({ engines }: StatusView) =>
  engines.flatMap((engine) => engine.findings.map((finding) => ({ ...finding, engine })));

const toneOf = ({ severity }: FindingView): Tone => (severity === "error" ? "bad" : "wary");

const groups = <Item>(items: readonly Item[], keyOf: (item: Item) => unknown) =>
  [...Map.groupBy(items, keyOf).values()] as [Item, ...Item[]][];

const words = (text = "") => html("p", {}, ...withCommands(capitalised(text)));

const card = (tone: Tone, title: string, subject: string, ...details: Child[]) =>
  html("article", { class: `card alarm ${tone}` }, html("h3", {}, badge(tone, title), subject), ...details);

export function headline(status: StatusView): { tone: Tone; text: string } {
  const { pools } = status;
  const { isOutage, isTrouble, lostShare } = lastMinute(status);
  const [out, broken, findings] = [outEngines(status).length, brokenLinks(status).length, findingsIn(status)];
  const errors = new Set(findings.filter((each) => toneOf(each) === "bad").map(({ code }) => code)).size;
  const warnings = new Set(findings.map(({ code }) => code)).size - errors;
  const bad = [
    ...pools.map(({ name, missing, reason }) =>
      missing.length > 0
        ? `no usable ${missing.join(" or ")} engine${inPool(status, name)}`
        : reason && `no link works${inPool(status, name)}`,
    ),
    out > 0 && `${counted(out, "engine")} out`,
    broken > 0 && `${counted(broken, "link")} broken`,
    errors > 0 && `${counted(errors, "fault")} found`,
    isTrouble &&
      (isOutage ? "no request is answered" : `${percent(lostShare)} of requests failed in the last minute`),
  ].filter(Boolean);
  const paused = status.engines.filter(isPaused).length;
  const text = [
    ...bad,
    paused > 0 && `${counted(paused, "engine")} paused`,
    warnings > 0 && counted(warnings, "warning"),
  ]
    .filter(Boolean)
    .join(", ");
  if (isOutage || pools.some(({ reason }) => reason)) return { tone: "bad", text: `outage: ${text}` };
  if (text) return { tone: bad.length > 0 ? "bad" : "wary", text };
  return { tone: "good", text: "no engine or link is in trouble" };
}

/** A pool that cannot serve says why. Failing that, the requests do. */
function outages(status: StatusView): Element[] {
  const down = status.pools.flatMap(({ name, reason }) =>
    reason ? card("bad", "outage", `No request can be served${inPool(status, name)}`, words(reason)) : [],
  );
  const { isOutage, isTrouble, lost, lostInRow, causes } = lastMinute(status);
  if (!isTrouble || down.length === status.pools.length) return down;
  const details = groups(causes, ({ code }) => code)
    .slice(0, mostCauses)
    .flatMap(([{ message, fix }]) => [words(message), fixLine(fix)]);
  const failing = isOutage
    ? card("bad", "outage", `At least ${lostInRow} requests in a row got no answer`, ...details)
    : card("bad", "failures", `${counted(lost, "request")} failed in the last minute`, ...details);
  return [...down, failing];
}

export function currentTrouble(status: StatusView): Child[] {
  const named = (engines: readonly EngineView[]) =>
    someOf(engines.map(({ name, pool }) => name + inPool(status, pool)));
  const findings = (tone: Tone) =>
    groups(
      findingsIn(status).filter((each) => toneOf(each) === tone),
      ({ code, fix }) => `${code} ${fix}`,
    ).map((found) => {
      const [{ code, message, evidence, fix }] = found;
      const seen = quiet(...withCommands(`Seen: ${evidence.join("; ")}`));
      return card(tone, code, named(found.map(({ engine }) => engine)), words(message), fixLine(fix), seen);
    });
  const alarms = [
    ...outages(status),
    ...findings("bad"),
    ...groups(brokenLinks(status), ({ code, fix }) => `${code} ${fix}`).map((links) =>
      card(
        "bad",
        `${counted(links.length, "link")} broken`,
        someOf(links.map(({ prefill, decode, pool }) => `${prefill} → ${decode}${inPool(status, pool)}`)),
        words(links[0].cause),
        fixLine(links[0].fix),
      ),
    ),
    ...groups(outEngines(status), ({ reason }) => reason).map((engines) => {
      const times = engines.flatMap(({ out_since }) => out_since ?? []);
      const since = times.length > 0 ? `, since ${when(Math.min(...times), status.now)}` : "";
      const reason = engines[0].reason?.replace(/\.$/, "");
      return card(
        "bad",
        `${counted(engines.length, "engine")} out`,
        named(engines),
        words(`${reason}${since}.`),
      );
    }),
    ...findings("wary"),
  ];
  const hidden = alarms.length - mostShown;
  return [
    ...alarms.slice(0, mostShown),
    hidden > 0 && html("details", {}, html("summary", {}, `${hidden} more`), ...alarms.slice(mostShown)),
  ];
}
