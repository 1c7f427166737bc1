// Sends the slices of one long prefill. Each is a plain request for one token, which leaves its prompt in the
// engine's prefix cache. No KV is handed over, so a slice that fails or is not joined costs only time.

import type { BodyIndex, Edits } from "../api/body-index.ts";
import type { PrefillUsage } from "../api/dialect.ts";
import type { GenerationApi, GenerationSpec } from "../api/generation.ts";
import { type CutKind, cutByTokens, cutByTurns } from "../api/prompt-cuts.ts";
import { ifReadable, objectsIn, readPrefillReply } from "../api/replies.ts";
import type { Rank, RankId } from "../fleet/engine.ts";
import type { Lease, Slice, Work } from "../placement/placer.ts";
import type { Pool } from "../pool/pool.ts";
import type { Request } from "../request/request.ts";
import type { Failover } from "./failover.ts";
import type { Failure } from "./failure.ts";
import { Leg, type WholeResult } from "./leg.ts";
import type { Upstream } from "./plan.ts";
import { prefillDeadline } from "./prefill-deadline.ts";

// One slice that was not joined may be an eviction, or one caller's odd prompt.
const missesToPause = 2;
const pauseMs = 300_000;
// A slice with fewer new tokens shows that the engine has more of the prompt than the placer knew.
const leastNewTokens = 1024;

/** How one kind of cut has lately fared on one API of a pool. */
interface Trust {
  missesInRow: number;
  pausedUntil: number;
}

const trustsByPool = new WeakMap<Pool, Map<string, Trust>>();

const trustIn = (pool: Pool, { path }: GenerationApi, kind: CutKind): Trust =>
  trustsByPool
    .getOrInsertComputed(pool, () => new Map())
    .getOrInsertComputed(`${kind} ${path}`, () => ({
      missesInRow: 0,
      pausedUntil: Number.NEGATIVE_INFINITY,
    }));

/** Whether a generation's prefill may be offered to the placer in slices. */
export function canSlice(
  spec: GenerationSpec,
  body: BodyIndex,
  size: number,
  upstreams: readonly Upstream[],
) {
  // A body much larger than its prompt holds media, whose place among the turns the sizes do not show.
  const isPlainText = body.bytes.length < 1.5 * size && !spec.batch && !spec.tokenIds?.prompt;
  return (
    isPlainText &&
    spec.api.cuts !== undefined &&
    !spec.needsRoutedExperts &&
    !body.has("truncate_prompt_tokens") &&
    upstreams.every(({ pool, demand }) => demand.want === "pair" && pool.connector.kv.servesAlone)
  );
}

export interface Cut {
  readonly pool: Pool;
  readonly rank: Rank;
  readonly edits: Edits;
  readonly trust: Trust;
}

export class Slicing {
  /** Set once the rest is to go whole. */
  isOver = false;
  readonly startedAt: number;
  readonly #request: Request;
  readonly #spec: GenerationSpec;
  #count = 0;
  /** What was cached before the first slice. */
  #cachedAtFirst: number | undefined;
  #computed = 0;
  /** The next prefill on this rank should find at least `expected` tokens cached. */
  #last: { readonly cut: Cut; readonly expected: number } | undefined;

  constructor(request: Request, spec: GenerationSpec) {
    this.#request = request;
    this.#spec = spec;
    this.startedAt = request.services.clock.now();
  }

  /** Nothing where the prompt cannot be cut there. */
  cut(pool: Pool, lease: Lease, { size, bytesPerToken }: Slice, { prompt }: Work): Cut | undefined {
    const { body, services } = this.#request;
    const { api, tokensNeeded } = this.#spec;
    const rank = pool.fleet.rankOf(lease.prefill as RankId);
    const room = rank?.engine.models.contextLength ?? Number.POSITIVE_INFINITY;
    // A prompt that is too long is refused at once only if it goes whole.
    if (!body || !rank || prompt.size / bytesPerToken + tokensNeeded > room) return undefined;
    for (const kind of api.cuts ?? []) {
      const trust = trustIn(pool, api, kind);
      if (trust.pausedUntil > services.clock.now()) continue;
      const edits =
        kind === "turns"
          ? cutByTurns(body.index, api.promptKeys.at(-1) as string, prompt.size - size)
          : cutByTokens(body.index, size / bytesPerToken);
      if (edits) return { pool, rank, edits, trust };
    }
    return undefined;
  }

  /** Ends the lease. Gives a failure only if it is the engine's, or the request has stopped. */
  async send(cut: Cut, lease: Lease, failover: Failover): Promise<Failure | undefined> {
    const request = this.#request;
    const { api } = this.#spec;
    const { pool, rank } = cut;
    const { body } = request;
    const id = `${request.newAttemptId()}-slice`;
    const legClosed = () => lease.end();
    const owner = { request, pool, id, body, lease, failover, dropBody: () => {}, legClosed };
    const content = { kind: "slice", params: undefined, requestId: id, holder: undefined } as const;
    const edits = { ...pool.connector.server.edits(api, body?.index as BodyIndex, content), ...cut.edits };
    let usage: PrefillUsage | undefined;
    const leg = new Leg(
      owner,
      {
        rank,
        path: api.path,
        deadline: prefillDeadline(request),
        work: "prefill",
        onClose({ reply }) {
          const json =
            reply?.status === 200 && ifReadable(() => objectsIn(reply.body, reply.contentType).at(-1));
          usage = json ? ifReadable(() => readPrefillReply(api.dialect, json)) : undefined;
          lease.prefillDone(usage);
        },
      },
      edits,
    );
    request.log.note({ slices: ++this.#count });
    const result = await request.await(leg, leg.result as Promise<WholeResult>);
    this.isOver = !usage || !this.#note(cut, usage);
    // The whole prompt shows whether a refusal was the cut's doing or the caller's.
    return result.kind && result.kind !== "refused" ? result : undefined;
  }

  /** Takes the last prefill's usage, and gives it as it would have been without slices. */
  finish<Usage extends PrefillUsage>(rank: Rank, usage: Usage): Usage {
    this.#isJoined(rank, usage);
    const { cachedTokens = 0, writtenTokens } = usage;
    const computed = Math.min(this.#computed, cachedTokens - (this.#cachedAtFirst ?? cachedTokens));
    if (computed <= 0) return usage;
    const written = writtenTokens === undefined ? undefined : writtenTokens + computed;
    return { ...usage, cachedTokens: cachedTokens - computed, writtenTokens: written };
  }

  /** False if more slices would be of no use. */
  #note(cut: Cut, usage: PrefillUsage): boolean {
    const { promptTokens = 0, cachedTokens = 0 } = usage;
    const isJoined = this.#isJoined(cut.rank, usage);
    this.#cachedAtFirst ??= cachedTokens;
    this.#computed += promptTokens - cachedTokens;
    if (promptTokens - cachedTokens < leastNewTokens) return false;
    this.#last = { cut, expected: (promptTokens + cachedTokens) / 2 };
    return isJoined;
  }

  #isJoined(rank: Rank, { cachedTokens = 0 }: PrefillUsage): boolean {
    const last = this.#last;
    this.#last = undefined;
    // A slice that a reset has wiped shows nothing.
    if (last?.cut.rank !== rank || rank.engine.health.cacheEmptiedAt > this.startedAt) return true;
    const { trust, pool } = last.cut;
    trust.missesInRow = cachedTokens >= last.expected ? 0 : trust.missesInRow + 1;
    if (trust.missesInRow >= missesToPause) {
      trust.pausedUntil = this.#request.services.clock.now() + pauseMs;
      pool.logger.info({ route: this.#spec.api.path }, "slices were not found cached, and are paused");
    }
    return trust.missesInRow === 0;
  }
}
