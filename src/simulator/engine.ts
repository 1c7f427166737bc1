import { randomUUID } from "node:crypto";
import { once } from "node:events";
import {
  createServer,
  type IncomingHttpHeaders,
  type IncomingMessage,
  type Server,
  type ServerResponse,
} from "node:http";
import type { AddressInfo } from "node:net";
import { hostAndPort } from "../address.ts";
import { generate, type Mischief, type Pace, sendJson } from "./generate.ts";
import { handlerRefusal, type Job, readJob, schemaRefusal } from "./job.ts";
import { mooncakeSide } from "./kv/mooncake.ts";
import { moriioSide } from "./kv/moriio.ts";
import { nixlSide } from "./kv/nixl.ts";
import { PinnedKv } from "./kv/pinned.ts";
import { Crash, type KvSide, type Site } from "./kv/side.ts";
import { type Json, modelName } from "./model.ts";
import { errorBody } from "./wire.ts";

export interface SimulatedEngineOptions {
  readonly connector: keyof typeof sides;
  readonly role: Site["role"];
  readonly mode?: "write" | "read";
  readonly host?: string;
  /** By name: `http` and the connector's own. Any that is left out is a free one. */
  readonly ports?: Readonly<Record<string, number>>;
  readonly ranks?: number;
  readonly contextLength?: number;
  readonly apiKey?: string;
  /** How long unfetched KV is kept. */
  readonly holdMs?: number;
  readonly pace?: Partial<Pace>;
}

export interface Received {
  readonly path: string;
  readonly headers: IncomingHttpHeaders;
  readonly raw: Buffer;
  readonly body: Json;
}

const sides = { mooncake: mooncakeSide, moriio: moriioSide, nixl: nixlSide };

function parse(raw: Buffer): Json {
  try {
    return JSON.parse(raw.toString());
  } catch {
    return undefined;
  }
}

/** A vLLM server that crashes, hangs or talks nonsense on the inputs on which the real one does. */
export class SimulatedEngine {
  readonly options: SimulatedEngineOptions;
  readonly host: string;
  readonly ports: Record<string, number>;
  readonly pace: Pace;
  readonly pinned: PinnedKv;
  /** Why it crashed, each time that it did. */
  readonly crashes: string[] = [];
  engineId = "";
  running = 0;
  /** While set, it accepts connections and answers nothing. */
  isFrozen = false;
  healthStatus = 200;
  /** Sees each request but health checks, and may have it go wrong. */
  onRequest: ((request: Received) => Mischief | undefined) | undefined;
  #servers: Server[] = [];

  constructor(options: SimulatedEngineOptions) {
    this.options = options;
    this.host = options.host ?? "127.0.0.1";
    this.ports = { ...options.ports };
    this.pinned = new PinnedKv(options.holdMs ?? 480_000);
    this.pace = { queueMs: 0, prefillMs: 0, tokenMs: 0, cachedTokens: 0, ...options.pace };
  }

  get url(): string {
    return `http://${hostAndPort(this.host, String(this.ports.http))}`;
  }

  /** The words after `--prefill` or `--decode` that describe it. */
  get words(): string[] {
    const { bootstrap, handshake, notify } = this.ports;
    const { ranks = 1 } = this.options;
    if (bootstrap) return [this.url, String(bootstrap)];
    const sizes = ranks > 1 ? [`dp_size=${ranks}`] : [];
    if (!handshake) return [this.url, ...sizes];
    return [
      this.url,
      `remote_handshake_port=${handshake}`,
      `remote_notify_port=${notify}`,
      "tp_size=1",
      ...sizes,
    ];
  }

  /** Starts it, on the same ports if it has run before. */
  async start(): Promise<this> {
    const { connector, role, mode = "write", ranks = 1 } = this.options;
    const { host, ports, pinned } = this;
    this.engineId = randomUUID();
    const side = sides[connector]({ role, host, ports, ranks, pinned, engineId: this.engineId }, mode);
    for (const [name, listener] of Object.entries(side.listeners)) {
      await this.#listen(name, async (_request, response, raw) =>
        sendJson(response, 200, await listener(parse(raw))),
      );
    }
    await this.#listen("http", (request, response, raw) => this.#route(side, request, response, raw));
    return this;
  }

  /** Ends it as `kill -9` would. */
  kill(): void {
    for (const server of this.#servers.splice(0)) server.close().closeAllConnections();
    this.pinned.clear();
    this.engineId = "";
  }

  async #listen(
    name: string,
    handle: (request: IncomingMessage, response: ServerResponse, raw: Buffer) => Promise<void>,
  ) {
    const { engineId } = this;
    const server = createServer((request, response) => {
      const chunks: Buffer[] = [];
      request.on("data", (chunk) => chunks.push(chunk));
      request.on("end", () => {
        if (this.isFrozen) return;
        handle(request, response, Buffer.concat(chunks)).catch((error) => {
          if (!(error instanceof Crash)) response.destroy();
          else if (engineId === this.engineId) {
            this.crashes.push(error.message);
            this.kill();
          }
        });
      });
    });
    this.#servers.push(server);
    await once(server.listen({ port: this.ports[name] ?? 0, host: this.host, backlog: 4096 }), "listening");
    this.ports[name] = (server.address() as AddressInfo).port;
  }

  async #route(
    side: KvSide,
    { url: path = "", headers }: IncomingMessage,
    response: ServerResponse,
    raw: Buffer,
  ) {
    const { apiKey, contextLength = 1_000_000 } = this.options;
    if (path === "/health") return void response.writeHead(this.healthStatus).end();
    const body = raw.length > 0 ? parse(raw) : undefined;
    const mischief = this.onRequest?.({ path, headers, raw, body });
    if (mischief?.respond) return mischief.respond(response);
    if (apiKey && path.startsWith("/v1") && headers.authorization !== `Bearer ${apiKey}`) {
      return sendJson(response, 401, { error: "Unauthorized" });
    }
    const fixed = {
      "/v1/models": {
        object: "list",
        data: [{ id: modelName, object: "model", max_model_len: contextLength }],
      },
      "/version": { version: "simulated" },
      "/tokenize": path === "/tokenize" && { tokens: [...Buffer.from(String(body?.prompt))] },
      "/detokenize": path === "/detokenize" && { prompt: Buffer.from(body?.tokens ?? []).toString() },
    }[path];
    if (fixed) return sendJson(response, 200, fixed);
    if (!/^\/v1\/(chat\/)?completions$/.test(path)) return sendJson(response, 404, { detail: "Not Found" });
    const malformed = schemaRefusal(headers["content-type"] === "application/json" ? body : undefined);
    if (malformed) return sendJson(response, 400, errorBody(malformed));
    return this.#run(readJob(path, headers, body), response, side, contextLength, mischief);
  }

  async #run(
    job: Job,
    response: ServerResponse,
    side: KvSide,
    contextLength: number,
    mischief: Mischief | undefined,
  ) {
    const refusal = handlerRefusal(job, contextLength, this.options.ranks ?? 1);
    if (refusal) {
      sendJson(response, refusal.status, errorBody(refusal));
      return side.reject(job);
    }
    this.running++;
    response.once("close", () => this.running--);
    return generate(job, response, side, this.pace, mischief);
  }
}
