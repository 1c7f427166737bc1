// Fetches the status, and draws the page.

import type { StatusView } from "../view.ts";
import { charts } from "./charts.ts";
import { byId, show } from "./dom.ts";
import { engineTable } from "./engines.ts";
import { LinkMatrix } from "./links.ts";
import { currentTrouble, headline, recentFaults } from "./trouble.ts";
import { badge, counted } from "./words.ts";

const refreshMs = 2000;
const patienceMs = 10_000;
const mostBesideEngines = 8;
// Without any token that was typed into the address, which `fetch` would refuse.
const source = new URL("admin/status", location.origin + location.pathname);

let latest: StatusView | undefined;
const matrix = new LinkMatrix(byId("links"), () => latest && show(byId("links"), ...matrix.draw(latest)));

function announce(trouble: string): void {
  show(byId("verdict"), trouble ? badge("bad", trouble) : badge("good", "no engine or link is in trouble"));
  document.title = trouble ? `${trouble} · pd-proxy` : "pd-proxy";
}

function draw(status: StatusView): void {
  const { connector, engines, links, now } = status;
  announce(headline(status));
  show(
    byId("about"),
    `${connector} · ${counted(engines.length, "engine")} · as of ${new Date(now).toLocaleTimeString()}`,
  );
  show(byId("trouble"), ...currentTrouble(status));
  show(byId("charts"), ...charts(status));
  show(byId("engines"), ...engineTable(status));
  show(byId("links"), ...matrix.draw(status));
  show(byId("faults"), recentFaults(status));
  byId("fleet").classList.toggle("large", (links[0]?.length ?? 0) > mostBesideEngines);
}

async function refresh(): Promise<void> {
  const reply = await fetch(source, { signal: AbortSignal.timeout(patienceMs) }).catch(() => undefined);
  const status: StatusView | undefined = reply?.ok ? await reply.json().catch(() => undefined) : undefined;
  document.body.classList.toggle("stale", !status);
  latest = status ?? latest;
  if (status) draw(status);
  else
    announce(
      `the proxy ${reply ? `answers ${reply.status}` : "does not answer"}, so this page is out of date`,
    );
}

for (;;) {
  if (!document.hidden || !latest) await refresh().catch(reportError);
  await new Promise((resolve) => setTimeout(resolve, refreshMs));
}
