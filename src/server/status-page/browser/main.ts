// Fetches the status, and draws the page.

import type { StatusView } from "../view.ts";
import { callAdmin } from "./admin.ts";
import { charts } from "./charts.ts";
import { byId, show } from "./dom.ts";
import { DrainDialog } from "./drain.ts";
import { engineTable } from "./engines.ts";
import { recentFaults } from "./faults.ts";
import { LinkMatrix } from "./links.ts";
import { currentTrouble, headline } from "./trouble.ts";
import { badge, counted, marks, type Tone } from "./words.ts";

const refreshMs = 2000;
const mostBesideEngines = 8;

let latest: StatusView | undefined;
let next = Promise.withResolvers<void>();
const refreshNow = () => next.resolve();
const matrix = new LinkMatrix(byId("links"), () => latest && show(byId("links"), ...matrix.draw(latest)));
new DrainDialog(byId("engines"), () => latest, refreshNow);
// A browser slows the timers of a tab that has been hidden for long.
document.addEventListener("visibilitychange", refreshNow);

function announce({ tone, text }: { tone: Tone; text: string }): void {
  show(byId("verdict"), badge(tone, text));
  document.title = tone === "good" ? "pd-proxy" : `${marks[tone]} ${text} · pd-proxy`;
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
  const reply = await callAdmin("status");
  const status: StatusView | undefined = reply?.ok ? await reply.json().catch(() => undefined) : undefined;
  document.body.classList.toggle("stale", !status);
  latest = status ?? latest;
  if (status) return draw(status);
  const text = `the proxy ${reply ? `answers ${reply.status}` : "does not answer"}, so this page is out of date`;
  announce({ tone: "bad", text });
}

// A hidden tab is refreshed too, for the sake of its title.
for (;;) {
  next = Promise.withResolvers();
  await refresh().catch(reportError);
  setTimeout(next.resolve, refreshMs);
  await next.promise;
}
