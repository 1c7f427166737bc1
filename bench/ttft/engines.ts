// Prefill models behind HTTP, and decode engines that answer as soon as they have the KV. They take
// NIXL's legs, one after the other, and SGLang's, both at once.

import { once } from "node:events";
import { createServer, type Server, type ServerResponse } from "node:http";
import { json } from "node:stream/consumers";
import { blockTokens } from "./block-cache.ts";
import { type EngineShape, PrefillModel, type Timeline } from "./prefill-model.ts";
import { readPrompt } from "./prompts.ts";

const decodeEngines = 2;

export const transferParams = {
  do_remote_prefill: true,
  do_remote_decode: false,
  remote_block_ids: [[1]],
  remote_engine_id: "prefill",
  remote_request_id: "request",
  remote_host: "127.0.0.1",
  remote_port: 5600,
  tp_size: 1,
};

const completion = (extras = {}) =>
  JSON.stringify({
    id: "cmpl-0",
    object: "text_completion",
    model: "demo",
    choices: [{ index: 0, text: "token", finish_reason: "length" }],
    ...extras,
  });

function answer(response: ServerResponse, isStream: boolean, body: string): void {
  response.setHeader("content-type", isStream ? "text/event-stream" : "application/json");
  response.end(isStream ? `data: ${body}\n\ndata: [DONE]\n\n` : body);
}

export const metricsOf = ({ running, waiting, shape }: PrefillModel) =>
  `vllm:num_requests_running{engine="0"} ${running}
vllm:num_requests_waiting{engine="0"} ${waiting}
vllm:cache_config_info{engine="0",block_size="${blockTokens}",num_gpu_blocks="${Math.floor(shape.cacheTokens / blockTokens)}"} 1
`;

export class Engines {
  cachedTokens = 0;
  readonly #servers: Server[] = [];
  /** What the first of a room's two legs left for the second to call. */
  readonly #rooms = new Map<number, () => void>();

  /** `isTerse` engines have no /metrics and report no cached_tokens. */
  async start(shapes: EngineShape[], timeline: Timeline, isTerse: boolean) {
    const prefill = shapes.map((shape) => {
      const model = new PrefillModel(shape, timeline);
      const metrics = isTerse ? undefined : () => metricsOf(model);
      return this.#listen((body, response) => this.#prefill(model, body, response, isTerse), metrics);
    });
    const decode = Array.from({ length: decodeEngines }, () =>
      this.#listen((body, response) => this.#decode(body, response)),
    );
    return { connector: "nixl", prefill: await Promise.all(prefill), decode: await Promise.all(decode) };
  }

  stop(): void {
    for (const server of this.#servers) server.close().closeAllConnections();
  }

  #prefill(model: PrefillModel, body, response: ServerResponse, isTerse: boolean): void {
    const prompt = readPrompt(body.prompt);
    model.submit(prompt, (cached_tokens) => {
      this.cachedTokens += cached_tokens;
      const prompt_tokens_details = isTerse ? null : { cached_tokens };
      const usage = { prompt_tokens: prompt.tokens, completion_tokens: 1, prompt_tokens_details };
      answer(response, body.stream, completion({ usage, kv_transfer_params: transferParams }));
      if (body.bootstrap_room !== undefined) this.#meet(body.bootstrap_room);
    });
  }

  #decode(body, response: ServerResponse): void {
    const generate = () => answer(response, body.stream, completion());
    if (body.bootstrap_room === undefined) generate();
    else this.#meet(body.bootstrap_room, generate);
  }

  #meet(room: number, onMet = () => {}): void {
    const other = this.#rooms.get(room);
    if (!other) return void this.#rooms.set(room, onMet);
    this.#rooms.delete(room);
    other();
    onMet();
  }

  async #listen(generate, metrics?: () => string): Promise<string[]> {
    const server = createServer({ keepAliveTimeout: 0 }, (request, response) => {
      if (request.url === "/v1/completions") {
        json(request)
          .then((body) => generate(body, response))
          .catch(() => response.destroy());
      } else if (request.url === "/metrics" && metrics) response.end(metrics());
      else response.writeHead(request.url === "/health" ? 200 : 404).end();
    });
    this.#servers.push(server);
    await once(server.listen({ host: "127.0.0.1", port: 0, backlog: 4096 }), "listening");
    return [`http://127.0.0.1:${server.address().port}`];
  }
}
