// The charts of recent traffic.

import type { PeriodView, StatusView } from "../view.ts";
import { html, svg } from "./dom.ts";
import { lastMinute, minuteMs } from "./traffic.ts";
import { ago, duration, percent, quiet, type Tone } from "./words.ts";

interface Chart {
  readonly title: string;
  readonly figure: string;
  readonly note: string;
  /** The second is dashed. */
  readonly lines: readonly ((period: PeriodView) => number | null)[];
  /** Colours the dashed line. */
  readonly tone?: Tone | undefined;
  /** The least that the top of the scale may be. */
  readonly leastTop: number;
  format(value: number): string;
}

function roundedUp(value: number): number {
  const unit = 10 ** Math.floor(Math.log10(value));
  return ([1, 2, 5].find((step) => step * unit >= value) ?? 10) * unit;
}

/** A period with no value leaves a gap. Each stretch opens with a line of no length, so that a lone value shows. */
function pathOf(points: readonly ([x: number, y: number] | null)[]): string {
  return points
    .map((point, index) => {
      if (!point) return "";
      const place = point.map((each) => each.toFixed(1)).join(" ");
      return points[index - 1] ? `L${place}` : `M${place}h0`;
    })
    .join("");
}

function draw(
  { history, now }: StatusView,
  { title, figure, note, lines, tone, leastTop, format }: Chart,
): Element {
  const spanMs = minuteMs * Math.max(1, Math.round((now - (history[0]?.at ?? now)) / minuteMs));
  const periods = history.filter(({ at }) => now - at <= spanMs);
  const top = roundedUp(
    Math.max(leastTop, ...lines.flatMap((read) => periods.map((each) => read(each) ?? 0))),
  );
  const paths = lines.map((read, index) => {
    const points = periods.map((period, position): [number, number] | null => {
      const value = read(period);
      const endedAt = periods[position + 1]?.at ?? now;
      return value === null ? null : [100 - (100 * (now - endedAt)) / spanMs, 100 - (100 * value) / top];
    });
    return svg("path", { class: index > 0 ? "line dashed" : "line", d: pathOf(points) });
  });
  const frame = {
    viewBox: "0 0 100 100",
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `${title} over time`,
  };
  const axis = (...labels: string[]) =>
    html("p", { class: "axis" }, ...labels.map((label) => html("span", {}, label)));
  return html(
    "article",
    { class: tone ? `card ${tone}` : "card" },
    html("h2", {}, title),
    html("p", { class: "figure" }, figure),
    quiet(note),
    axis(format(top)),
    svg("svg", frame, svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }), ...paths),
    axis(`${duration(spanMs)} ago`, "now"),
  );
}

export function charts(status: StatusView): Element[] {
  const { history, now, queued, in_flight } = status;
  const { sum, perSecond, lostShare, isTrouble } = lastMinute(status);
  const timed = history.findLast((period) => period.first_token_p50_ms !== null);
  const age = timed && now - timed.at > minuteMs ? `; streams last began ${ago(timed.at, now)}` : "";
  const rate = `${perSecond.toFixed(1)} a second`;
  // A period that has only just begun has no rate worth drawing.
  const rateOf = (count: number, { ms }: PeriodView) => (ms < 1000 ? null : (1000 * count) / ms);
  const all: Chart[] = [
    {
      title: "Requests",
      tone: isTrouble ? "bad" : undefined,
      figure: isTrouble ? `${percent(lostShare)} failed` : rate,
      note: isTrouble ? `Of ${rate}; failures are dashed` : `Failed (dashed): ${percent(lostShare)}`,
      lines: [
        (period) => rateOf(period.requests, period),
        (period) => rateOf(period.failed + period.unserved, period),
      ],
      leastTop: 1,
      format: String,
    },
    {
      title: "Time to first token",
      figure: timed ? duration(timed.first_token_p50_ms ?? 0) : "–",
      note: timed
        ? `Median; p95 (dashed) ${duration(timed.first_token_p95_ms ?? 0)}${age}`
        : "No stream has begun lately",
      lines: [(period) => period.first_token_p50_ms, (period) => period.first_token_p95_ms],
      leastTop: 10,
      format: duration,
    },
    {
      title: "Cache hit rate",
      figure: sum("prompt_tokens") ? percent(sum("cached_tokens") / sum("prompt_tokens")) : "–",
      note: sum("cached_tokens")
        ? "Of prompt tokens in the last minute"
        : "No hit was reported in the last minute",
      lines: [({ prompt_tokens, cached_tokens }) => (prompt_tokens ? cached_tokens / prompt_tokens : null)],
      leastTop: 1,
      format: percent,
    },
    {
      title: "Queue",
      figure: `${queued} waiting`,
      note: `${in_flight} in flight`,
      lines: [(period) => period.queued],
      leastTop: 10,
      format: String,
    },
  ];
  return all.map((chart) => draw(status, chart));
}
