// The two calls that we make to the Kubernetes API. The official client is 54 MB.

import { readFile } from "node:fs/promises";
import { Agent, type Dispatcher } from "undici";
import { z } from "zod";
import { shorten } from "../../../faults/problem.ts";
import { errorCode } from "../../socket-errors.ts";
import { type Pod, podSchema } from "./pod.ts";

export interface Cluster {
  readonly url: string;
  readonly namespace: string;
  readonly tokenFile: string | undefined;
  readonly ca: Buffer | undefined;
}

export interface PodEvent {
  readonly type: "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK";
  readonly pod: Pod;
}

/** The server answered, but not with what was asked for. */
export class ApiError extends Error {
  readonly status: number;

  constructor(status: number, body: unknown) {
    super(shorten(statusSchema.safeParse(body).data?.message ?? "an unexpected reply", 400));
    this.status = status;
  }
}

const statusSchema = z.object({ code: z.number().optional(), message: z.string() });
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
const timeouts = { headersTimeout: 30_000, bodyTimeout: (watchSeconds + 15) * 1000 };

export class PodApi {
  readonly #cluster: Cluster;
  readonly #agent: Agent;

  constructor(cluster: Cluster) {
    this.#cluster = cluster;
    this.#agent = new Agent({ ...timeouts, allowH2: false, connect: { ca: cluster.ca } });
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
    return this.#agent.destroy();
  }

  async #get(query: Record<string, string>): Promise<Dispatcher.ResponseData["body"]> {
    const { origin, pathname } = new URL(
      `${this.#cluster.url}/api/v1/namespaces/${this.#cluster.namespace}/pods`,
    );
    const { statusCode, body } = await this.#agent.request({
      origin,
      path: `${pathname}?${new URLSearchParams(query)}`,
      method: "GET",
      headers: { accept: "application/json", authorization: await this.#authorization() },
    });
    if (statusCode !== 200) throw new ApiError(statusCode, await body.json().catch(() => undefined));
    return body;
  }

  /** Read for each request, because the kubelet replaces the token about once an hour. */
  async #authorization(): Promise<string | undefined> {
    const { tokenFile } = this.#cluster;
    if (!tokenFile) return undefined;
    const token = await readFile(tokenFile, "utf8").catch((error) => {
      throw new ApiError(401, { message: `${tokenFile} cannot be read (${errorCode(error)})` });
    });
    return `Bearer ${token.trim()}`;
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
