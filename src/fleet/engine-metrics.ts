// Reads the few series that the proxy needs from an engine's Prometheus text.

import type { Engine } from "./engine.ts";

export interface Sample {
  readonly labels: Readonly<Record<string, string | undefined>>;
  readonly value: number;
}

const labelPair = /(\w+)="((?:[^"\\]|\\.)*)"/g;
const labelsAndValue = /^(?:\{(.*)\})?\s+(\S+)/;

export class EngineMetrics {
  readonly #text: string;

  constructor(text: string) {
    this.#text = `\n${text}\n`;
  }

  /** Undefined when the engine has no `/metrics`, or does not answer. */
  static async of(engine: Engine, authorization: string | undefined): Promise<EngineMetrics | undefined> {
    const reply = await engine.connections.probe("/metrics", { authorization }).catch(() => {});
    return reply?.status === 200 ? new EngineMetrics(reply.text) : undefined;
  }

  samples(name: string): Sample[] {
    const text = this.#text;
    const samples: Sample[] = [];
    for (let at = text.indexOf(`\n${name}`); at >= 0; at = text.indexOf(`\n${name}`, at + 1)) {
      const [, labels = "", value] =
        labelsAndValue.exec(text.slice(at + 1 + name.length, text.indexOf("\n", at + 1))) ?? [];
      if (!Number.isFinite(Number(value))) continue;
      const pairs = Array.from(labels.matchAll(labelPair), ([, key, text]) => [key, text]);
      samples.push({ labels: Object.fromEntries(pairs), value: Number(value) });
    }
    return samples;
  }

  /** The total over all ranks of the series with these labels, or undefined if the engine lacks the metric. */
  sum(name: string, wanted: Sample["labels"] = {}): number | undefined {
    const samples = this.samples(name);
    const matches = ({ labels }: Sample) =>
      Object.entries(wanted).every(([key, value]) => labels[key] === value);
    return samples.length > 0
      ? samples.filter(matches).reduce((total, { value }) => total + value, 0)
      : undefined;
  }
}
