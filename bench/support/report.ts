import { cpus, totalmem } from "node:os";

export const machine = () =>
  `${cpus().length} × ${cpus()[0].model}, ${Math.round(totalmem() / 2 ** 30)} GiB, Node ${process.version}; simulated engines`;

export function printTable(title: string, rows: Record<string, unknown>[]): void {
  const columns = [...new Set(rows.flatMap(Object.keys))];
  const line = (cells: unknown[]) => `| ${cells.join(" | ")} |`;
  const body = rows.map((row) => line(columns.map((column) => row[column] ?? "")));
  console.log([`\n${title}\n`, line(columns), `|${"---|".repeat(columns.length)}`, ...body].join("\n"));
}

export function percentile(values: number[], share: number): number {
  return values.toSorted((a, b) => a - b)[Math.min(values.length - 1, Math.floor(share * values.length))];
}

export const rounded = (value: number) => Number(value.toPrecision(3));

/** The median, with the lowest and highest. */
export function withSpread(values: number[]): string {
  const [low, median, high] = [0, 0.5, 1].map((share) => rounded(percentile(values, share)));
  return values.length > 1 ? `${median} (${low}–${high})` : String(median);
}
