// What the rest of the proxy knows of placement. Only plain data and ids cross it, so a placer can run in
// another process.

import type { EngineRole, Role } from "../connectors/peer.ts";
import type { EngineId, RankId } from "../fleet/engine.ts";
import type { Tenant } from "./tenant.ts";
import type { Ticket } from "./ticket.ts";

/** A prompt's size in bytes, and the hashes of its leading blocks. */
export interface PromptPrefix {
  readonly size: number;
  readonly blocks: readonly number[];
}

/** What a generation asks of its engines. */
export interface Work {
  readonly prompt: PromptPrefix;
  /** As in vLLM, lower goes first. */
  readonly priority: number;
  readonly answerTokens: number;
  readonly isStreamed: boolean;
  /** Whether its prefill could be sent in parts. */
  readonly canSlice?: boolean | undefined;
  readonly tenant?: Tenant | undefined;
}

export interface Demand {
  /** `any` takes a decode engine where there is one. */
  readonly want: "pair" | EngineRole | "any";
  readonly model?: string | undefined;
  /** Whether the engines make the prompt with their chat templates, which must then agree. */
  readonly isChat?: boolean | undefined;
  readonly session?: string | undefined;
  /** The prefill ranks that the caller named. */
  readonly named?: readonly RankId[] | undefined;
  /** Engines that already failed this request. They are chosen only when no other is usable. */
  readonly avoid?: readonly EngineId[];
  /** Set for a request so small that it takes no turn from generations. */
  readonly isLight?: boolean | undefined;
  readonly work?: Work | undefined;
  /** How long it has waited in another queue. */
  readonly waitedMs?: number | undefined;
  readonly standing?: Standing | undefined;
}

/** The engines that the front end behind a demand would rather not use, or cannot, each with its tier. */
export interface Standing {
  /** The same for all of one front end's demands. */
  readonly key: string;
  readonly tiers: ReadonlyMap<EngineId, number>;
}

/** What a prefill's reply says about its prompt. */
export interface PromptUsage {
  readonly promptTokens?: number | undefined;
  readonly cachedTokens?: number | undefined;
}

export interface Slice {
  /** In bytes from the start of the prompt. */
  readonly size: number;
  /** As the pool's recent prompts have had. */
  readonly bytesPerToken: number;
}

/** One attempt's whole claim on engines. `end` gives up whatever is left of it. */
export interface Lease {
  /** Absent where one engine answers alone. */
  readonly prefill: RankId | undefined;
  /** The rank that answers. */
  readonly decode: RankId;
  /** Set where the prefill rank is to compute only the start of the prompt, after which it is placed anew. */
  readonly slice: Slice | undefined;
  /** The prefill leg has closed: with `usage` if the engine finished it. Its KV may still be pinned. */
  prefillDone(usage: PromptUsage | undefined): void;
  /** Moves to a better decode rank if there now is one. False if the present one is out, and no other can serve. */
  reconsider(avoid: readonly EngineId[]): boolean;
  /** Follows the choice that a front end has made. */
  moveTo(decode: RankId): void;
  /** Marks it as another replica's, which reports its own load. */
  lend(): void;
  /** The answer has begun, so the prefill engine is needed no more. */
  firstToken(): void;
  /** No caller waits for this role's leg, which stays open all the same. */
  detach(role: Role): void;
  end(): void;
}

/** What a demand would meet if it were placed now. */
export interface Forecast {
  /** That of its best rank, or for a pair the worse of the two. */
  readonly tier: number;
  /** The wait for a prefill engine, and the prefill. */
  readonly prefillMs: number;
  readonly uncachedSize: number;
  readonly legsPerRank: number;
}

export interface Placer {
  /** Hashing a prompt takes time, so it is left out while this is false. */
  readonly usesPrefixes: boolean;
  /** Settles at once or when an engine has room, and with nothing if no engine can serve. */
  place(demand: Demand): Ticket<Lease>;
  /** Takes these very ranks, whatever their state. */
  claim(decode: RankId, prefill?: RankId, work?: Work): Lease;
  /** Notes that a prefill rank has cached a prompt which this placer did not send it. */
  remember(rank: RankId, prompt: PromptPrefix): void;
  forecast(demand: Demand): Forecast | undefined;
}
