// Draws TTFT against load as SVG: a column for each fleet size, and a row each for the mean and p99.

import { groupBy, isOurs } from "./tables.ts";

const panel = { width: 250, height: 170, left: 48, top: 50, gapX: 40, gapY: 62 };
const colours = ["#0b6bcb", "#c2410c", "#15803d", "#7e22ce", "#6b7280"];
const figures = { mean: "Mean", p99: "p99" };

const text = (x: number, y: number, words: unknown, attributes = 'text-anchor="middle"') =>
  `<text x="${x.toFixed(1)}" y="${y.toFixed(1)}" ${attributes}>${words}</text>`;

/** The steps of 1, 2, 5, 10 … that enclose the values. */
function ticksFor(values: number[]): number[] {
  const steps = [0.01, 0.1, 1, 10, 100, 1000].flatMap((power) => [power, 2 * power, 5 * power]);
  const first = steps.findLastIndex((step) => step <= Math.min(...values));
  return steps.slice(first, steps.findIndex((step) => step > Math.max(...values)) + 1);
}

function panelOf(results, figure: string, routers: string[]): string[] {
  const loads = [...new Set<number>(results.map(({ run }) => run.load))].sort((a, b) => a - b);
  const ticks = ticksFor(results.map((result) => result[figure]));
  const xOf = (load: number) => (panel.width * (load - loads[0])) / (loads.at(-1) - loads[0] || 1);
  const yOf = (value: number) =>
    (panel.height * Math.log(ticks.at(-1) / value)) / Math.log(ticks.at(-1) / ticks[0]);
  const lines = routers.map((router, at) => {
    const points = results
      .filter(({ run }) => run.router === router)
      .sort((a, b) => a.run.load - b.run.load)
      .map((result) => [xOf(result.run.load).toFixed(1), yOf(result[figure]).toFixed(1)]);
    const dots = points.map(([x, y]) => `<circle cx="${x}" cy="${y}" r="3" fill="${colours[at]}"/>`);
    return `<polyline points="${points.join(" ")}" fill="none" stroke="${colours[at]}" stroke-width="2"/>${dots.join("")}`;
  });
  return [
    text(panel.width / 2, -10, `${figures[figure]} TTFT in s, ${results[0].run.engines} prefill engines`),
    ...ticks.map((tick) => `<path d="M0 ${yOf(tick).toFixed(1)}h${panel.width}" stroke="#ddd"/>`),
    ...ticks.map((tick) => text(-8, yOf(tick) + 4, tick, 'text-anchor="end"')),
    ...loads.map((load) => text(xOf(load), panel.height + 18, `load ${load}`)),
    ...lines,
  ];
}

/** Shows pd-proxy and the best of the peers that ran at more than one load. */
export function chartOf(all): string {
  const results = all.filter(({ run }) => run.scenario === "trace" && run.replicas === 1 && !run.terse);
  const bestMean = (runs) => (isOurs(runs[0]) ? 0 : Math.min(...runs.map(({ mean }) => mean)));
  const routers = [...groupBy(results, ({ run }) => run.router)]
    .filter(([, runs]) => runs.length > 1)
    .sort(([, a], [, b]) => bestMean(a) - bestMean(b))
    .slice(0, colours.length)
    .map(([router]) => router);
  const shown = results.filter(({ run }) => routers.includes(run.router));
  const fleets = [...groupBy(shown, ({ run }) => run.engines)].sort(([a], [b]) => a - b);
  const panels = Object.keys(figures).flatMap((figure, row) =>
    fleets.map(([, runs], column) => {
      const x = panel.left + column * (panel.width + panel.left + panel.gapX);
      const y = panel.top + row * (panel.height + panel.gapY);
      return `<g transform="translate(${x} ${y})">${panelOf(runs, figure, routers).join("")}</g>`;
    }),
  );
  const legend = routers.map((router, at) =>
    text(panel.left + 240 * at, 16, router, `fill="${colours[at]}"`),
  );
  const width = Math.max(
    fleets.length * (panel.width + panel.left + panel.gapX),
    panel.left + 240 * routers.length,
  );
  const height = panel.top + 2 * panel.height + panel.gapY + 30;
  return `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" font-family="sans-serif" font-size="12">
<title>Time to first token against load, on simulated engines</title>
<rect width="100%" height="100%" fill="#fff"/>
${[...legend, ...panels].join("\n")}
</svg>
`;
}
