// What is wrong now, and what went wrong lately.

import type { RecentFault } from "../../../telemetry/recent-fault.ts";
import type { StatusView } from "../view.ts";
import { type Child, html } from "./dom.ts";
import { badge, counted, duration, fixLine, quiet, someOf, withCommands } from "./words.ts";

const mostShown = 4;

const inPool = ({ pools }: StatusView, name: string) => (pools.length > 1 ? ` in ${name}` : "");

const outEngines = ({ engines }: StatusView) => engines.filter(({ reason, draining }) => reason && !draining);
export const brokenLinks = ({ links }: StatusView) =>
  links.flat().flatMap((link) => (link?.state === "broken" ? [link] : []));

const groups = <Item>(items: readonly Item[], keyOf: (item: Item) => unknown) =>
  [...Map.groupBy(items, keyOf).values()] as [Item, ...Item[]][];

const isServersFailure = ({ side, code }: Pick<RecentFault, "side" | "code">) =>
  side !== "caller" && code !== "retried";

/** Empty when nothing is wrong. */
export function headline(status: StatusView): string {
  const [out, broken] = [outEngines(status).length, brokenLinks(status).length];
  return [
    ...status.pools.map(
      ({ name, missing }) =>
        missing.length > 0 && `no usable ${missing.join(" or ")} engine${inPool(status, name)}`,
    ),
    out > 0 && `${counted(out, "engine")} out`,
    broken > 0 && `${counted(broken, "link")} broken`,
    status.faults.some((fault) => isServersFailure(fault) && status.now - fault.at < 60_000) &&
      "requests failed in the last minute",
  ]
    .filter(Boolean)
    .join(", ");
}

export function currentTrouble(status: StatusView): Child[] {
  const alarm = (title: string, subjects: string[], ...details: Child[]) =>
    html(
      "article",
      { class: "card alarm" },
      html("h3", {}, badge("bad", title), someOf(subjects)),
      ...details,
    );
  const alarms = [
    ...groups(outEngines(status), ({ reason }) => reason).map((engines) =>
      alarm(
        `${counted(engines.length, "engine")} out`,
        engines.map(({ name, pool }) => name + inPool(status, pool)),
        html(
          "p",
          {},
          engines[0].reason?.replace(/^./, (first) => first.toUpperCase()),
        ),
      ),
    ),
    ...groups(brokenLinks(status), ({ code, fix }) => `${code} ${fix}`).map((links) =>
      alarm(
        `${counted(links.length, "link")} broken`,
        links.map(({ prefill, decode, pool }) => `${prefill} → ${decode}${inPool(status, pool)}`),
        html("p", {}, links[0].cause),
        fixLine(links[0].fix ?? ""),
      ),
    ),
  ];
  const hidden = alarms.length - mostShown;
  return [
    ...alarms.slice(0, mostShown),
    hidden > 0 && quiet(`The engines and links below show ${hidden} more.`),
  ];
}

export function recentFaults({ faults, now }: StatusView): Element {
  if (faults.length === 0) return quiet("No request has failed.");
  const item = ({ code, side, message, fix, count, at, request_id }: RecentFault) =>
    html(
      "li",
      {},
      html(
        "h3",
        {},
        badge(isServersFailure({ side, code }) ? "bad" : "wary", code),
        html(
          "small",
          {},
          `${side} · ${counted(count, "time")} · ${now - at < 2000 ? "just now" : `${duration(Math.round((now - at) / 1000) * 1000)} ago`}`,
        ),
      ),
      html("p", {}, ...withCommands(message)),
      !message.includes(fix) && fixLine(fix),
      quiet("Latest request: ", html("code", {}, request_id)),
    );
  return html("ul", {}, ...faults.map(item));
}
