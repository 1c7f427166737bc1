// Three replicas that elect their scheduler through a real API server, and what can befall the one that wins.

import { startWatched } from "../discovery/support.ts";
import { until } from "../support/command.ts";
import { startCluster } from "./cluster.ts";

const rbac = "/apis/rbac.authorization.k8s.io/v1/namespaces/llm";
export const leasePath = "/apis/coordination.k8s.io/v1/namespaces/llm/leases/pd-proxy";

export async function grantLease({ call }) {
  const metadata = { name: "pd-proxy" };
  const rules = [
    { apiGroups: ["coordination.k8s.io"], resources: ["leases"], verbs: ["get", "create", "update"] },
  ];
  await call("POST", `${rbac}/roles`, { metadata, rules });
  const [roleRef, user] = ["Role", "User"].map((kind) => ({ kind, ...metadata }));
  await call("POST", `${rbac}/rolebindings`, { metadata, roleRef, subjects: [user] });
}

export async function startElectingCluster() {
  const cluster = await startCluster();
  await cluster.startApi();
  await cluster.call("POST", "/api/v1/namespaces", { metadata: { name: "llm" } });
  return cluster;
}

export class Replicas {
  /** Those that a load balancer would send callers to. */
  serving = [];
  readonly #all = [];
  readonly #cluster;
  readonly #args: string[];

  constructor(cluster, args: string[]) {
    const { port, tokenFile, ca } = cluster;
    this.#cluster = cluster;
    this.#args = [
      ...args,
      ...["--scheduler", "kubernetes:pd-proxy", "--admin-host", "0.0.0.0", "--admin-token", "sesame"],
      ...["--kubernetes-api", `https://127.0.0.1:${port}`, "--namespace", "llm"],
      ...["--kubernetes-token-file", tokenFile, "--kubernetes-ca", ca],
    ];
  }

  async add() {
    const env = { NODE_OPTIONS: `--import=${new URL("cut-off.mjs", import.meta.url)}` };
    const replica = await startWatched(this.#args, { env });
    this.#all.push(replica);
    this.serving = [...this.serving, replica];
    return replica;
  }

  /** Waits until one of those that serve schedules for all the others, and gives it. */
  elected() {
    const read = async () => {
      const { serving } = this;
      const counts = await Promise.all(serving.map((each) => each.metric("scheduler_followers")));
      return serving.find((_, at) => counts[at] >= serving.length - 1);
    };
    return until(read, "a scheduler that all follow", 30_000);
  }

  async holder(): Promise<string> {
    return JSON.parse(await this.#cluster.call("GET", leasePath)).spec.holderIdentity;
  }

  /** Gives the function that mends things, which leaves three replicas serving. */
  befall(scheduler, fate: (typeof fates)[number]): () => Promise<unknown> {
    const { signal, mend } = {
      killed: { signal: "SIGKILL" },
      frozen: { signal: "SIGSTOP", mend: "SIGCONT" },
      "cut off": { signal: "SIGUSR2", mend: "SIGUSR2" },
      rolled: { signal: "SIGTERM" },
    }[fate];
    if (fate !== "cut off") this.serving = this.serving.filter((each) => each !== scheduler);
    scheduler.child.kill(signal);
    return async () => {
      if (!mend) return this.add();
      scheduler.child.kill(mend);
      this.serving = [...new Set([...this.serving, scheduler])];
    };
  }

  stop() {
    return Promise.all(this.#all.map((each) => each.kill()));
  }
}

export const fates = ["killed", "frozen", "cut off", "rolled"] as const;
