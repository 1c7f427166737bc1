// An engine's models and its context length, from `/v1/models`.

import { z } from "zod";
import type { Clock } from "../clock.ts";
import type { Connections } from "./connections.ts";

const maxAgeMs = 5000;

const modelCard = z.looseObject({
  id: z.string(),
  /** An adapter's base model. */
  parent: z.string().nullish(),
  /** The name or path that the engine was started with. */
  root: z.string().nullish(),
  max_model_len: z.number().nullish(),
  owned_by: z.string().optional().catch(undefined),
});
const modelList = z.object({ data: z.array(modelCard).min(1) });

export type ModelCard = z.infer<typeof modelCard>;

export class ModelList {
  readonly #clock: Clock;
  readonly #connections: Connections;
  /** Undefined until the list has been read. */
  cards: ReadonlyMap<string, ModelCard> | undefined;
  /** Adapters list no length of their own, and share the base model's. */
  contextLength: number | undefined;
  /** Whether only a caller's key can read the list. */
  isLocked = false;
  #baseIds: readonly string[] = [];
  #askedAt = Number.NEGATIVE_INFINITY;
  #reading: { readonly authorization: string | undefined; readonly done: Promise<boolean> } | undefined;

  constructor(clock: Clock, connections: Connections) {
    this.#clock = clock;
    this.#connections = connections;
  }

  isOlderThan(ageMs = maxAgeMs): boolean {
    return this.#clock.now() - this.#askedAt > ageMs;
  }

  /** An engine whose list is unknown may serve anything. */
  mayServe(model: string | undefined): boolean {
    return model === undefined || !this.cards || this.cards.has(model);
  }

  /** Whether KV computed here is of use to the other: adapters of one name may sit on different models. */
  sharesBase(other: ModelList, model: string | undefined): boolean {
    if (!this.cards) return true;
    if (model === undefined) return this.sharedBase(other) !== undefined;
    const parent = this.cards.get(model)?.parent;
    return !parent || !this.cards.has(parent) || other.mayServe(parent);
  }

  get owner(): string | undefined {
    return this.cards?.get(this.baseId ?? "")?.owned_by;
  }

  get baseId(): string | undefined {
    return this.#baseIds[0];
  }

  sharedBase(other: ModelList): string | undefined {
    return this.#baseIds.find((id) => other.mayServe(id));
  }

  /** False when the engine refuses this key. */
  read(authorization: string | undefined): Promise<boolean> {
    if (this.#reading && this.#reading.authorization === authorization) return this.#reading.done;
    const done = this.#fetch(authorization).finally(() => {
      if (this.#reading?.done === done) this.#reading = undefined;
    });
    this.#reading = { authorization, done };
    return done;
  }

  async #fetch(authorization: string | undefined): Promise<boolean> {
    const reply = await this.#connections.probe("/v1/models", { authorization }).catch(() => undefined);
    if (reply?.status === 401 || reply?.status === 403) {
      this.isLocked = true;
      return false;
    }
    this.#askedAt = this.#clock.now();
    const cards = modelList.safeParse(reply?.json).data?.data;
    if (!cards) return !this.isLocked;
    const lengths = cards.flatMap(({ max_model_len }) => max_model_len ?? []);
    this.cards = new Map(cards.map((card) => [card.id, card]));
    this.#baseIds = cards.filter(({ id, parent }) => !parent || parent === id).map(({ id }) => id);
    this.contextLength = lengths.length > 0 ? lengths.reduce((a, b) => Math.min(a, b)) : undefined;
    return true;
  }
}
