// Calls to the Kubernetes API, of which we make few. The official client is 54 MB.

import { readFile } from "node:fs/promises";
import { Agent, buildConnector, type Dispatcher } from "undici";
import { z } from "zod";
import { shorten } from "../../../faults/problem.ts";
import { errorCode } from "../../socket-errors.ts";

export interface Cluster {
  readonly url: string;
  readonly namespace: string;
  readonly tokenFile: string | undefined;
  readonly ca: Buffer | undefined;
}

export const statusSchema = z.object({ code: z.number().optional(), message: z.string() });

/** The server answered, but not with what was asked for. */
export class ApiError extends Error {
  readonly status: number;

  constructor(status: number, body: unknown) {
    super(shorten(statusSchema.safeParse(body).data?.message ?? "an unexpected reply", 400));
    this.status = status;
  }
}

interface CallOptions {
  readonly query?: Record<string, string>;
  readonly json?: object | undefined;
  readonly signal?: AbortSignal;
  /** The longest silence in the reply. */
  readonly bodyTimeout?: number;
}

export class KubernetesApi {
  readonly namespace: string;
  /** This host's address on the way to the server, which in a pod is the pod's own. */
  localAddress: string | undefined;
  readonly #cluster: Cluster;
  readonly #agent: Agent;

  constructor(cluster: Cluster) {
    const dial = buildConnector({ ca: cluster.ca, allowH2: false });
    const connect: buildConnector.connector = (target, done) =>
      dial(target, (...result) => {
        this.localAddress = result[1]?.localAddress ?? this.localAddress;
        done(...result);
      });
    this.namespace = cluster.namespace;
    this.#cluster = cluster;
    this.#agent = new Agent({ headersTimeout: 30_000, allowH2: false, connect });
  }

  async call(
    method: string,
    path: string,
    { query, json, ...options }: CallOptions,
  ): Promise<Dispatcher.ResponseData["body"]> {
    const { origin, pathname } = new URL(this.#cluster.url + path);
    const { statusCode, body } = await this.#agent.request({
      ...options,
      origin,
      path: query ? `${pathname}?${new URLSearchParams(query)}` : pathname,
      method,
      headers: {
        accept: "application/json",
        "content-type": json && "application/json",
        authorization: await this.#authorization(),
      },
      body: json && JSON.stringify(json),
    });
    if (statusCode >= 300) throw new ApiError(statusCode, await body.json().catch(() => undefined));
    return body;
  }

  close(): Promise<void> {
    return this.#agent.destroy();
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
