// Makes one /metrics of the primary's and the workers'.

import { AggregatorRegistry } from "prom-client";
import { atMost, type Clock } from "../clock.ts";
import type { MetricsJson } from "../telemetry/metrics.ts";

// A worker that is slower than this is counted as it last was.
const patienceMs = 2000;

export interface MetricsSource {
  readMetrics(): Promise<MetricsJson | null>;
}

const aggregate = (all: MetricsJson[]) => AggregatorRegistry.aggregate(all);

export class MetricsMerger {
  readonly #clock: Clock;
  readonly #latest = new Map<MetricsSource, MetricsJson>();
  /** The counts of the workers that have ended. A total that fell would be taken for a restart. */
  #ended: MetricsJson[] = [];

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  add(source: MetricsSource): void {
    this.#latest.set(source, []);
  }

  remove(source: MetricsSource): void {
    const counts = this.#latest.get(source)?.filter(({ type }) => String(type) !== "gauge");
    this.#latest.delete(source);
    if (counts?.length) this.#ended.push(counts);
  }

  /** `hasEngine` says whether an engine of this name is still in some pool. */
  async merge(own: MetricsJson, hasEngine: (name: string) => boolean): Promise<string> {
    const read = async (source: MetricsSource) => {
      const json = await atMost(this.#clock, patienceMs, source.readMetrics());
      if (json && this.#latest.has(source)) this.#latest.set(source, json);
    };
    await Promise.all([...this.#latest.keys()].map(read));
    if (this.#ended.length > 1)
      this.#ended = [await aggregate(this.#ended.splice(0)).getMetricsAsJSON(), ...this.#ended];
    for (const metric of this.#ended.flat())
      metric.values = metric.values.filter(({ labels: { engine } }) => !engine || hasEngine(String(engine)));
    return aggregate([own, ...this.#latest.values(), ...this.#ended]).metrics();
  }
}
