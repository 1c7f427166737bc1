// An engine's administrative routes, as vLLM has them in its development mode, and under SGLang's names.

import type { ServerResponse } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import type { Core } from "./core.ts";
import type { EngineStats } from "./engine-stats.ts";
import { sendJson } from "./generate.ts";
import type { PinnedKv } from "./kv/pinned.ts";
import { crashIf } from "./kv/side.ts";
import type { Json } from "./model.ts";
import type { Setup } from "./setup.ts";

type Reply = [status: number, json: Json];

export interface Controlled extends Setup {
  readonly adapters: string[];
  readonly pinned: PinnedKv;
}

const memory = ["weights", "kv_cache"];
const aborted = { choices: [{ index: 0, text: "", delta: {}, finish_reason: "abort" }] };

export class Controls {
  readonly #engine: Controlled;
  readonly #core: Core;
  readonly #stats: EngineStats;
  /** The generations that are open, and whether each is streamed. */
  readonly #open = new Map<ServerResponse, boolean>();
  readonly #released = new Set<string>();

  constructor(engine: Controlled, core: Core, stats: EngineStats) {
    this.#engine = engine;
    this.#core = core;
    this.#stats = stats;
  }

  admit(response: ServerResponse, isStreamed: boolean): void {
    crashIf(this.#released.size > 0 && !this.#core.isPaused, "illegal memory access: the engine is asleep");
    this.#open.set(response, isStreamed);
    response.once("close", () => this.#open.delete(response));
  }

  /** Gives nothing for a route that is not one of these. */
  answer(target: string, body: Json): Reply | Promise<Reply> | undefined {
    const [path, search] = target.split("?");
    const query = new URLSearchParams(search);
    const { adapters, options } = this.#engine;
    if (path === "/v1/load_lora_adapter") adapters.push(body.lora_name);
    else if (path === "/v1/unload_lora_adapter") adapters.splice(adapters.indexOf(body.lora_name), 1);
    else if (path !== "/start_profile" && path !== "/stop_profile") {
      if (options.connector === "sglang") return this.#asSglang(path, body);
      return options.devMode ? this.#asVllm(path, query) : undefined;
    }
    return [200, "Success"];
  }

  #asVllm(path: string | undefined, query: URLSearchParams): Reply | Promise<Reply> | undefined {
    const mode = query.get("mode") ?? "abort";
    if (!["abort", "wait", "keep"].includes(mode)) return [400, { error: "Invalid pause mode" }];
    if (path === "/pause") return this.#pause(mode, query.get("clear_cache") !== "false");
    if (path === "/resume") return this.#resume();
    if (path === "/reset_prefix_cache") return [200, { success: this.#reset() }];
    if (path === "/sleep") {
      const freesMemory = query.get("level") !== "0";
      return this.#pause(mode, freesMemory, freesMemory ? memory : []);
    }
    if (path !== "/wake_up") return undefined;
    for (const tag of query.has("tags") ? query.getAll("tags") : memory) this.#released.delete(tag);
    return this.#released.size > 0 ? [200, { status: "sleeping" }] : this.#resume();
  }

  #asSglang(path: string | undefined, body: Json): Reply | Promise<Reply> | undefined {
    if (path === "/pause_generation") return this.#pause(body?.mode ?? "abort", false);
    if (path === "/continue_generation") return this.#resume();
    return path === "/flush_cache" ? [this.#reset() ? 200 : 400, "Flush cache"] : undefined;
  }

  /** It ends only when the engine has no work, and KV that is pinned counts as work until it is read or expires. */
  async #pause(mode: string, clearsCache: boolean, releases: readonly string[] = []): Promise<Reply> {
    while (mode === "wait" && this.#open.size > 0) await sleep(5);
    this.#core.pause();
    for (const [response, isStreamed] of mode === "abort" ? this.#open : []) {
      if (isStreamed) response.end(`data: ${JSON.stringify(aborted)}\n\ndata: [DONE]\n\n`);
      else sendJson(response, 200, aborted);
    }
    while (this.#engine.pinned.size > 0) await sleep(5);
    if (clearsCache) this.#stats.emptyCache();
    for (const tag of releases) this.#released.add(tag);
    return [200, { status: "paused" }];
  }

  #resume(): Reply {
    this.#core.resume();
    return [200, { status: "resumed" }];
  }

  /** It fails while any block is in use. */
  #reset(): boolean {
    const isIdle = this.#open.size + this.#engine.pinned.size === 0;
    if (isIdle) this.#stats.emptyCache();
    return isIdle;
  }
}
