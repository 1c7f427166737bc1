import type { Role } from "../../../connectors/connector.ts";
import { inBackground } from "../../../telemetry/background.ts";
import type { Logger } from "../../../telemetry/log.ts";
import { atMost } from "../../at-most.ts";
import { firstAnswerMs, type Listing, type Reporter, type Source } from "../source.ts";
import { type Cluster, PodApi } from "./api.ts";
import { listingOf } from "./pod.ts";
import { PodWatch } from "./watch.ts";

/** Every pod that matches a role's label selector is an engine. */
export class KubernetesSource implements Source {
  readonly name = "kubernetes";
  readonly #api: PodApi;
  readonly #logger: Logger;
  readonly #watches = new Map<Role, PodWatch>();
  readonly #stopping = new AbortController();
  #isReportDue = false;

  constructor(cluster: Cluster, selectors: Readonly<Record<Role, string | undefined>>, logger: Logger) {
    this.#api = new PodApi(cluster);
    this.#logger = logger;
    for (const role of ["prefill", "decode"] as const) {
      const selector = selectors[role];
      if (selector) this.#watches.set(role, new PodWatch(this.#api, selector, logger));
    }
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
    return atMost(firstAnswerMs, Promise.all(firstAnswers));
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
        return listingOf(pod, role, isSecondRole ? `${name}-decode` : name) ?? [];
      }),
    );
  }
}
