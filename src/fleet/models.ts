import { z } from "zod";
import type { Engine } from "./engine.ts";
import { probe } from "./probe.ts";

const maxAgeMs = 5000;

const modelList = z.object({
  data: z.array(z.object({ id: z.string(), max_model_len: z.number().nullish() })),
});

/** An engine's models and its context length, from `/v1/models`. */
export class ModelList {
  readonly #engine: Engine;
  #ids: ReadonlySet<unknown> | undefined;
  /** Adapters list no length of their own, and share the base model's. */
  contextLength: number | undefined;
  /** Whether only a caller's key can read the list. */
  isLocked = false;
  #readAt = Number.NEGATIVE_INFINITY;

  constructor(engine: Engine) {
    this.#engine = engine;
  }

  get isStale(): boolean {
    return performance.now() - this.#readAt > maxAgeMs;
  }

  /** Undefined while the list is unknown. */
  serves(model: unknown): boolean | undefined {
    return this.#ids?.has(model);
  }

  async read(authorization: string | undefined): Promise<void> {
    const url = new URL(`${this.#engine.url}/v1/models`);
    const reply = await probe(this.#engine.pool, url, authorization).catch(() => undefined);
    const models = modelList.safeParse(reply?.json).data?.data;
    if (reply?.status === 401 || reply?.status === 403) this.isLocked = true;
    if (!models) return;
    const lengths = models.flatMap(({ max_model_len }) => max_model_len ?? []);
    this.#ids = new Set(models.map(({ id }) => id));
    this.contextLength = lengths.length > 0 ? lengths.reduce((a, b) => Math.min(a, b)) : undefined;
    this.#readAt = performance.now();
  }
}
