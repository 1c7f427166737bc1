// The models behind HTTP, as vLLM engines with NIXL. They take chats and Messages, and stream only an answer's
// first token and its end.

import { once } from "node:events";
import { createServer, type Server, type ServerResponse } from "node:http";
import { json } from "node:stream/consumers";
import { blockTokens, type PromptBlocks } from "../ttft/block-cache.ts";
import { metricsOf, transferParams } from "../ttft/engines.ts";
import { type EngineShape, PrefillModel, type Timeline } from "../ttft/prefill-model.ts";
import { asIds, inWholeIds, readPrompt } from "../ttft/prompts.ts";
import { DecodeModel, Tokeniser } from "./models.ts";
import { wires } from "./wires.ts";

const facts = {
  "/health": {},
  "/version": { version: "0.32.0" },
  "/v1/models": { object: "list", data: [{ id: "demo", object: "model", max_model_len: 1_000_000 }] },
};

const send = (response: ServerResponse, reply: object) =>
  response.setHeader("content-type", "application/json").end(JSON.stringify(reply));

/** Calls back with the prompt, once it has been tokenised. As in vLLM, Messages ignores truncation. */
function read(tokeniser: Tokeniser, path: string, body, onRead): void {
  const ids = body.kv_transfer_params?.prompt_token_ids;
  const { tokens, blocks } = ids
    ? wires[path].readIds(ids)
    : readPrompt(body.messages.map(({ content }) => content).join(""));
  const most = (path === "/v1/chat/completions" && body.truncate_prompt_tokens) || tokens;
  tokeniser.read(tokens, ids ? "ids" : "text", () =>
    onRead(inWholeIds({ tokens: Math.min(most, tokens), blocks })),
  );
}

export class Engines {
  readonly decodes: DecodeModel[] = [];
  /** Each prefill that has ended, in order. */
  readonly prefills: { tokens: number; cachedTokens: number; isSlice: boolean }[] = [];
  /** What a chat template would do to a prompt. */
  editPrompt = (prompt: PromptBlocks) => prompt;
  readonly #servers: Server[] = [];
  readonly #timeline: Timeline;

  constructor(timeline: Timeline) {
    this.#timeline = timeline;
  }

  async start(prefills: number, decodes: number, shape: EngineShape) {
    const several = (length, start) => Promise.all(Array.from({ length }, start));
    return {
      connector: "nixl",
      prefill: await several(prefills, () => this.#startPrefill(shape)),
      decode: await several(decodes, () => this.#startDecode(shape)),
    };
  }

  stop(): void {
    for (const server of this.#servers) server.close().closeAllConnections();
  }

  #startPrefill(shape: EngineShape) {
    const model = new PrefillModel(shape, this.#timeline);
    const generate = (wire, body, prompt, response) =>
      model.submit(this.editPrompt(prompt), (cachedTokens) => {
        const isSlice = !body.kv_transfer_params;
        this.prefills.push({ tokens: prompt.tokens, cachedTokens, isSlice });
        send(response, {
          ...wire.whole(prompt.tokens, cachedTokens, body.return_token_ids && asIds(prompt)),
          kv_transfer_params: isSlice ? null : transferParams,
        });
      });
    return this.#listen(generate, () => metricsOf(model));
  }

  #startDecode({ cacheTokens }: EngineShape) {
    const model = new DecodeModel(this.#timeline);
    this.decodes.push(model);
    const generate = (wire, body, prompt, response) => {
      if (!body.kv_transfer_params?.do_remote_prefill)
        return response.writeHead(500).end("No KV was offered.");
      response.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders();
      const first = () => response.write(wire.first(prompt.tokens, body.return_token_ids && asIds(prompt)));
      model.submit(prompt, body.max_tokens, first, () =>
        response.end(wire.last(prompt.tokens, body.max_tokens)),
      );
    };
    const metrics = () => `vllm:kv_cache_usage_perc{engine="0"} ${model.activeTokens / cacheTokens}
vllm:cache_config_info{engine="0",block_size="${blockTokens}",num_gpu_blocks="${Math.floor(cacheTokens / blockTokens)}"} 1
`;
    return this.#listen(generate, metrics);
  }

  async #listen(generate, metrics: () => string): Promise<string[]> {
    const tokeniser = new Tokeniser(this.#timeline);
    const server = createServer({ keepAliveTimeout: 0 }, (request, response) => {
      const [, path, isRender] = /^(.*?)(\/render)?$/.exec(request.url);
      if (path === "/metrics") return response.end(metrics());
      if (path in facts) return send(response, facts[path]);
      if (!(path in wires)) return response.writeHead(404).end();
      const onBody = (body) =>
        read(tokeniser, path, body, (prompt) =>
          isRender
            ? send(response, { token_ids: wires[path].idsOf(prompt) })
            : generate(wires[path], body, prompt, response),
        );
      json(request)
        .then(onBody)
        .catch(() => response.destroy());
    });
    this.#servers.push(server);
    await once(server.listen({ host: "127.0.0.1", port: 0, backlog: 4096 }), "listening");
    return [`http://127.0.0.1:${server.address().port}`];
  }
}
