// An engine that crashes, hangs or talks nonsense on the inputs on which the real one does.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { hostAndPort } from "../address.ts";
import { Core } from "./core.ts";
import { FrontEnd, type Received } from "./front-end.ts";
import { type InjectedFault, sendJson } from "./generate.ts";
import { PinnedKv } from "./kv/pinned.ts";
import { Crash } from "./kv/side.ts";
import { type Json, modelName } from "./model.ts";
import { type Pace, type Setup, type SimulatedEngineOptions, sides } from "./setup.ts";

function parse(raw: Buffer): Json {
  try {
    return JSON.parse(raw.toString());
  } catch {
    return undefined;
  }
}

export class SimulatedEngine implements Setup {
  readonly options: SimulatedEngineOptions;
  readonly host: string;
  readonly ports: Record<string, number>;
  readonly contextLength: number;
  readonly models: string[];
  readonly adapters: string[];
  readonly pace: Pace;
  readonly pinned: PinnedKv;
  /** Why it crashed, each time that it did. */
  readonly crashes: string[] = [];
  /** The latest lines of its log. */
  readonly log: string[] = [];
  /** Empty while it is not running. */
  engineId = "";
  running = 0;
  /** That of its latest run. */
  core: Core | undefined;
  /** Takes effect when it next starts. */
  template: string | undefined;
  /** While set, it accepts connections and answers nothing. */
  isFrozen = false;
  healthStatus = 200;
  healthMs = 0;
  /** Sees each request but health checks, and may have it go wrong. */
  onRequest: ((request: Received) => InjectedFault | undefined) | undefined;
  healthChecks = 0;
  #servers: Server[] = [];
  #stall: Promise<void> | undefined;

  constructor(options: SimulatedEngineOptions) {
    this.options = options;
    this.template = options.template;
    this.host = options.host ?? "127.0.0.1";
    this.ports = { ...options.ports };
    this.contextLength = options.contextLength ?? 1_000_000;
    this.models = [...(options.models ?? [modelName])];
    this.adapters = [...(options.adapters ?? [])];
    this.pinned = new PinnedKv(options.holdMs ?? 480_000);
    this.pace = { queueMs: 0, prefillMs: 0, tokenMs: 0, cachedTokens: 0, ...options.pace };
  }

  get url(): string {
    return `http://${hostAndPort(this.host, String(this.ports.http))}`;
  }

  /** The words after `--prefill` or `--decode` that describe it. */
  get words(): string[] {
    const { bootstrap, handshake, notify, zmq } = this.ports;
    const { ranks = 1 } = this.options;
    const sizes = ranks > 1 ? [`dp_size=${ranks}`] : [];
    if (bootstrap)
      return [this.url, String(bootstrap), ...(this.options.connector === "sglang" ? sizes : [])];
    if (zmq) return [this.url, `remote_port=${zmq}`];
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
    const { connector, role, mode = "write", ranks = 1, version, blockSize = 128 } = this.options;
    const { advertisedHost = this.host, fixedEngineId: engineId = randomUUID() } = this.options;
    const { listedRanks = ranks, isBidirectional = false } = this.options;
    const { ports, pinned } = this;
    const log = (line: string) => this.#write(line);
    this.engineId = engineId;
    const side = sides[connector](
      {
        role,
        advertisedHost,
        ports,
        ranks,
        listedRanks,
        isBidirectional,
        pinned,
        engineId,
        version,
        blockSize,
        log,
      },
      mode,
    );
    for (const [name, listener] of Object.entries(side.listeners)) {
      await this.#listen(name, async (_request, response, raw) =>
        sendJson(response, 200, await listener(parse(raw), once(response, "close"))),
      );
    }
    this.core = new Core(this.options, pinned.holdMs, side);
    const frontEnd = new FrontEnd(this, side, this.core);
    await this.#listen("http", (request, response, raw) => this.#route(frontEnd, request, response, raw));
    return this;
  }

  /** Stops it for a while, as SIGSTOP would. It then answers all that it was sent. */
  async stall(ms: number): Promise<void> {
    this.core?.pause();
    this.#stall = sleep(ms);
    await this.#stall;
    this.#stall = undefined;
    this.core?.resume();
  }

  /** Ends it as `kill -9` would. */
  kill(): void {
    for (const server of this.#servers.splice(0)) server.close().closeAllConnections();
    this.core?.stop();
    this.pinned.clear();
    this.engineId = "";
  }

  #write(line: string): void {
    if (this.log.push(line) > 100) this.log.shift();
  }

  async #listen(
    name: string,
    handle: (request: IncomingMessage, response: ServerResponse, raw: Buffer) => Promise<unknown>,
  ) {
    const { engineId } = this;
    const server = createServer((request, response) => {
      const chunks: Buffer[] = [];
      request.on("data", (chunk) => chunks.push(chunk));
      request.on("end", () => {
        if (this.isFrozen) return;
        const answer = () =>
          response.destroyed ? undefined : handle(request, response, Buffer.concat(chunks));
        Promise.resolve(this.#stall?.then(answer) ?? answer()).catch((error) => {
          if (!(error instanceof Crash)) response.destroy();
          else if (engineId === this.engineId) {
            this.crashes.push(error.message);
            this.#write(error.message);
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
    frontEnd: FrontEnd,
    { url: path = "", headers }: IncomingMessage,
    response: ServerResponse,
    raw: Buffer,
  ) {
    if (path === "/health") {
      this.healthChecks++;
      if (this.healthMs > 0) await sleep(this.healthMs);
      return response.writeHead(this.healthStatus).end();
    }
    if (path === "/metrics")
      return this.options.hidesMetrics
        ? response.writeHead(404).end()
        : response.end(frontEnd.stats.metrics());
    const request = { path, headers, raw, body: raw.length > 0 ? parse(raw) : undefined };
    const injected = this.onRequest?.(request);
    return injected?.respond ? injected.respond(response) : frontEnd.answer(request, response, injected);
  }
}
