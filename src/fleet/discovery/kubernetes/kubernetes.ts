// Discovery in Kubernetes: every pod that matches a role's label selector is an engine.

import { atMost, type Clock } from "../../../clock.ts";
import type { EngineRole } from "../../../connectors/peer.ts";
import { inBackground } from "../../../telemetry/background.ts";
import type { Logger } from "../../../telemetry/log.ts";
import { firstAnswerMs, type Listing, type Reporter, type Source } from "../source.ts";
import { PodApi } from "./api.ts";
import type { Cluster } from "./client.ts";
import { listingsOf } from "./pod.ts";
import { PodWatch } from "./watch.ts";

export class KubernetesSource implements Source {
  readonly name = "kubernetes";
  readonly #api: PodApi;
  readonly #clock: Clock;
  readonly #logger: Logger;
  readonly #watches = new Map<EngineRole, PodWatch>();
  readonly #stopping = new AbortController();
  #isReportDue = false;

  constructor(cluster: Cluster, selectors: ReadonlyMap<EngineRole, string>, clock: Clock, logger: Logger) {
    this.#clock = clock;
    this.#api = new PodApi(cluster);
    this.#logger = logger;
    for (const [role, selector] of selectors)
      this.#watches.set(role, new PodWatch(this.#api, selector, clock, logger));
  }

  start(reporter: Reporter): Promise<unknown> {
    const firstAnswers = [...this.#watches.values()].map(
      (watch) =>
        new Promise((resolve) => {
          const onChange = () => {
            this.#reportSoon(reporter);
            setImmediate(resolve);
          };
          inBackground(watch.run(onChange, this.#stopping.signal), this.#logger);
        }),
    );
    return atMost(this.#clock, firstAnswerMs, Promise.all(firstAnswers));
  }

  stop(): void {
    this.#stopping.abort();
    inBackground(this.#api.close(), this.#logger);
  }

  /** A rollout's events come in bursts, and one report covers a whole burst. */
  #reportSoon(reporter: Reporter): void {
    if (this.#isReportDue) return;
    this.#isReportDue = true;
    setImmediate(() => {
      this.#isReportDue = false;
      if (!this.#stopping.signal.aborted) reporter.report(this.#listings());
    });
  }

  #listings(): Listing[] {
    const prefills = this.#watches.get("prefill")?.pods;
    return [...this.#watches].flatMap(([role, { pods }]) =>
      [...pods].flatMap(([name, pod]) => {
        // A kv_both pod may match both selectors, and each of its roles needs a name.
        const isSecondRole = role === "decode" && prefills?.has(name);
        return listingsOf(pod, role, isSecondRole ? `${name}-decode` : name);
      }),
    );
  }
}
