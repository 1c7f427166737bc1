// An engine's HTTP routes.

import type { IncomingHttpHeaders, ServerResponse } from "node:http";
import { type Controlled, Controls } from "./controls.ts";
import type { Core } from "./core.ts";
import { EngineStats } from "./engine-stats.ts";
import { generate, type InjectedFault, sendJson, wires } from "./generate.ts";
import {
  type Api,
  apiAt,
  handlerRefusal,
  hasStrangeStopId,
  type Job,
  notFound,
  readJob,
  schemaRefusal,
} from "./job.ts";
import { crashIf, isFrom, isOlder, type KvSide } from "./kv/side.ts";
import type { Json } from "./model.ts";
import { plainRoutes, transcribe } from "./plain-routes.ts";
import type { Setup } from "./setup.ts";
import { textOf } from "./tokenizer.ts";
import { errorBody } from "./wire/wire.ts";

export interface Received {
  readonly path: string;
  readonly headers: IncomingHttpHeaders;
  readonly raw: Buffer;
  readonly body: Json;
}

/** Lives as long as one run of the engine, and so do the responses that it stores. */
export class FrontEnd {
  readonly stats: EngineStats;
  readonly #engine: Setup;
  readonly #side: KvSide;
  readonly #core: Core;
  readonly #controls: Controls;
  readonly #template: string | undefined;
  readonly #stored = new Map<string, Json>();

  constructor(engine: Controlled, side: KvSide, core: Core) {
    this.#core = core;
    this.#template = engine.template;
    this.#engine = engine;
    this.#side = side;
    this.stats = new EngineStats(engine, core);
    this.#controls = new Controls(engine, core, this.stats);
  }

  async answer(
    request: Received,
    response: ServerResponse,
    injected: InjectedFault | undefined,
  ): Promise<void> {
    const { path, headers, body } = request;
    const { apiKey } = this.#engine.options;
    if (apiKey && /^\/(v1|v2|inference)/.test(path) && headers.authorization !== `Bearer ${apiKey}`) {
      return sendJson(response, 401, { error: "Unauthorized" });
    }
    const api: Api | undefined = apiAt[path as keyof typeof apiAt];
    if (api) return this.#generate(api, request, response, injected);
    const controlled = await this.#controls.answer(path, body);
    if (controlled) return sendJson(response, ...controlled);
    if (path.startsWith("/v1/audio/")) return transcribe(request.raw, headers, response);
    if (!this.#serves(body?.model)) return sendJson(response, 404, errorBody(notFound("The model")));
    if (path === "/detokenize" && this.#engine.options.connector === "sglang")
      return sendJson(response, 200, { text: textOf(body.tokens) });
    const json = plainRoutes[path]?.(body, this.#template) ?? this.#lookUp(path);
    return json ? sendJson(response, 200, json) : sendJson(response, 404, errorBody(notFound("That")));
  }

  #lookUp(path: string): Json {
    const { models, adapters, contextLength, options } = this.#engine;
    if (path === "/version") return { version: options.version ?? "simulated" };
    if (path === "/is_paused") return options.devMode && { is_paused: this.#core.isPaused };
    if (path === "/v1/loads")
      return options.connector === "sglang" && !options.hidesMetrics && this.stats.loads();
    if (path.startsWith("/server_info")) return this.stats.serverInfo();
    if (path !== "/v1/models") return this.#stored.get(/^\/v1\/responses\/([^/?]+)/.exec(path)?.[1] ?? "");
    const bases = models.map((id) => ({
      id,
      object: "model",
      owned_by: options.connector === "sglang" ? "sglang" : "vllm",
      root: models[0],
      max_model_len: contextLength,
    }));
    return {
      object: "list",
      data: [...bases, ...adapters.map((id) => ({ id, object: "model", parent: models[0] }))],
    };
  }

  #serves(model: Json): boolean {
    const { models, adapters, options } = this.#engine;
    return !model || options.connector === "sglang" || models.includes(model) || adapters.includes(model);
  }

  async #generate(
    api: Api,
    { headers, body }: Received,
    response: ServerResponse,
    injected: InjectedFault | undefined,
  ) {
    const engine = this.#engine;
    const side = this.#side;
    const json = headers["content-type"] === "application/json" ? body : undefined;
    const malformed = schemaRefusal(api, json, engine.options.connector === "sglang");
    if (malformed) return sendJson(response, 400, errorBody(malformed));
    const reader = {
      role: engine.options.role,
      baseModel: String(engine.models[0]),
      mostTokens: side.mostTokens,
      template: this.#template,
      pinsResponses: isFrom(engine.options.version, 33),
    };
    const job = readJob(api, headers, body, reader);
    const refusal = this.#refusal(job);
    if (refusal) {
      sendJson(response, refusal.status, (wires[api].refusal ?? errorBody)(refusal));
      // Only a request with parameters is cleaned up after, and not on the tokens API.
      return job.params && api !== "tokens" ? side.reject(job) : undefined;
    }
    this.#controls.admit(response, Boolean(body.stream));
    engine.running++;
    response.once("close", () => {
      engine.running--;
      this.#core.remove(job);
    });
    const { pace, options } = engine;
    const parts = {
      side,
      core: this.#core,
      stats: this.stats,
      pace,
      hasOwnTemplate: this.#template !== undefined,
      isSglang: options.connector === "sglang",
      isHybrid: options.isHybrid === true,
      returnsRoutedExperts: options.returnsRoutedExperts === true,
    };
    const reply = await generate(job, response, parts, injected);
    if (reply && api === "responses" && engine.options.storesResponses && body.store !== false) {
      this.#stored.set(reply.id, reply);
    }
  }

  #refusal(job: Job) {
    const { previous_response_id: previous, model } = job.body;
    if (!this.#serves(model)) return notFound(`The model \`${model}\``);
    if (previous && !this.#stored.has(previous)) return notFound(`The response ${previous}`);
    const { contextLength, options } = this.#engine;
    if (options.connector === "sglang" && job.api === "chat" && job.body.stream && job.body.return_token_ids)
      return {
        status: 400,
        type: "BadRequestError",
        message: "return_token_ids is not supported with streaming",
      };
    if (hasStrangeStopId(job)) {
      if (!isOlder(options.version, 29))
        return {
          status: 400,
          type: "BadRequestError",
          message: "stop_token_ids contain out-of-vocab token ids.",
        };
      crashIf(job.sampling.min_tokens > 0, "index out of bounds while masking a stop id");
    }
    return this.#side.refusal?.(job) ?? handlerRefusal(job, contextLength, options.ranks ?? 1);
  }
}
