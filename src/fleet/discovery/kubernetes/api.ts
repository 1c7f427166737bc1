// Lists and watches pods.

import { z } from "zod";
import { ApiError, type Cluster, KubernetesApi, statusSchema } from "./client.ts";
import { type Pod, podSchema } from "./pod.ts";

export interface PodEvent {
  readonly type: "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK";
  readonly pod: Pod;
}

const pageSchema = z.object({
  metadata: z.object({ resourceVersion: z.string(), continue: z.string().optional() }),
  items: z.array(podSchema).nullable(),
});
const eventSchema = z.union([
  z.object({ type: z.enum(["ADDED", "MODIFIED", "DELETED", "BOOKMARK"]), object: podSchema }),
  z.object({ type: z.literal("ERROR"), object: statusSchema }),
]);

// The server ends each watch after this long, so a longer silence means that the connection is dead.
const watchSeconds = 60;
const bodyTimeout = (watchSeconds + 15) * 1000;

export class PodApi {
  readonly #api: KubernetesApi;

  constructor(cluster: Cluster) {
    this.#api = new KubernetesApi(cluster);
  }

  async list(labelSelector: string): Promise<{ pods: Pod[]; version: string }> {
    const pods: Pod[] = [];
    for (let next: string | undefined; ;) {
      const body = await this.#get({ labelSelector, limit: "500", ...(next && { continue: next }) });
      const page = parse(pageSchema, await body.text());
      pods.push(...(page.items ?? []));
      next = page.metadata.continue;
      if (!next) return { pods, version: page.metadata.resourceVersion };
    }
  }

  /** Resolves once the server has accepted the watch. */
  async watch(labelSelector: string, resourceVersion: string): Promise<AsyncIterable<PodEvent>> {
    const watching = { watch: "true", allowWatchBookmarks: "true", timeoutSeconds: String(watchSeconds) };
    return eventsIn(await this.#get({ labelSelector, resourceVersion, ...watching }));
  }

  close(): Promise<void> {
    return this.#api.close();
  }

  #get(query: Record<string, string>) {
    return this.#api.call("GET", `/api/v1/namespaces/${this.#api.namespace}/pods`, { query, bodyTimeout });
  }
}

async function* eventsIn(body: AsyncIterable<Buffer>): AsyncGenerator<PodEvent> {
  const decoder = new TextDecoder();
  let unfinished = "";
  for await (const chunk of body) {
    const lines = (unfinished + decoder.decode(chunk, { stream: true })).split("\n");
    unfinished = lines.pop() ?? "";
    for (const line of lines.filter((each) => each.trim() !== "")) {
      const event = parse(eventSchema, line);
      if (event.type === "ERROR") throw new ApiError(event.object.code ?? 500, event.object);
      yield { type: event.type, pod: event.object };
    }
  }
}

function parse<Output>(schema: z.ZodType<Output>, json: string): Output {
  try {
    return schema.parse(JSON.parse(json));
  } catch {
    throw new ApiError(200, undefined);
  }
}
