// An attempt on two engines: its transfer, and the legs that they get.

import type { BodyIndex, Edits } from "../api/body-index.ts";
import type { GenerationSpec, LegContent } from "../api/generation.ts";
import type { PrefillReply } from "../api/replies.ts";
import type { Peers } from "../connectors/peer.ts";
import { legEdits } from "../connectors/server.ts";
import { stopIdsFor } from "../connectors/versions.ts";
import type { Rank, RankId } from "../fleet/engine.ts";
import type { Body } from "../request/body.ts";
import { Attempt, type AttemptOptions } from "./attempt.ts";
import type { KvFetch } from "./kv-fetch.ts";
import { KvHold } from "./kv-hold.ts";
import type { ReusedIds } from "./reused-ids.ts";
import type { Slicing } from "./slicing.ts";
import { Transfer } from "./transfer.ts";

/** A prefill's reply, once it has been checked. */
export interface Prefilled {
  readonly reply: PrefillReply;
  /** Its last JSON object, which only a probe looks into. */
  readonly last: BodyIndex | undefined;
  /** The objects of the reply that the answer needs, for a prompt's place in the batch. */
  promptOutputs(index: number): BodyIndex[];
  /** Gives the decode leg's parameters. Absent where it kept no KV, or the legs went at once. */
  readonly params: ((peers: Peers) => unknown) | undefined;
}

export class SplitAttempt extends Attempt implements Peers {
  readonly spec: GenerationSpec;
  readonly prefill: Rank;
  readonly transferId: string | undefined;
  readonly batchSize: number | undefined;
  declare readonly transfer: Transfer;
  prefilled: Prefilled | undefined;
  /** That of the latest decode leg. */
  fetch: KvFetch | undefined;
  /** Present where slices of its prompt went before it. */
  readonly slicing: Slicing | undefined;
  /** Present where the prompt's token ids are asked for, for as long as a decode leg may be sent. */
  reusedIds: ReusedIds | undefined;

  constructor(options: AttemptOptions, spec: GenerationSpec, slicing?: Slicing) {
    super(options);
    this.slicing = slicing;
    const { request, pool, lease } = options;
    const { match, receiver } = pool.connector.kv;
    this.spec = spec;
    this.prefill = pool.fleet.rankOf(lease.prefill as RankId) as Rank;
    this.batchSize = spec.batch?.size;
    this.transferId = match.by === "transfer id" ? match.newId() : undefined;
    const holder = this.prefill.engine;
    const pushedTo = receiver === "pushed" ? this.decode.engine : undefined;
    this.transfer = new Transfer(request.services.clock, new KvHold(pool.holdOf(holder)), holder, pushedTo);
    if (match.by === "request id" && match.newId) {
      const addressedId = match.newId(this);
      request.sink.redact(addressedId, this.id);
      this.id = addressedId;
    }
    this.log({ engine_request_id: this.id, transfer_id: this.transferId });
    this.logRank(this.prefill);
    this.logPeers();
  }

  /** Whether a decode engine other than the first could take the KV. */
  get canMove(): boolean {
    const { match, receiver } = this.pool.connector.kv;
    // A stored response's id names the decode engine.
    return receiver === "any" && !(match.by === "request id" && this.spec.api.ignoresHeaders);
  }

  /** Chooses the decode rank again, as late as the connector allows. False when none is left. */
  reconsiderDecode(): boolean {
    if (!this.canMove) return true;
    if (!this.lease.reconsider(this.failover?.avoid ?? [])) return false;
    if (this.lease.decode === this.decode.id) return true;
    this.decode = this.pool.fleet.rankOf(this.lease.decode) as Rank;
    this.logRank(this.decode);
    this.logPeers();
    return true;
  }

  logPeers(): void {
    const { advertised } = this.pool.connector.deployment;
    const { prefill, decode } = this;
    this.log({
      advertised: {
        prefill: advertised(prefill, "prefill"),
        prefill_workers: prefill.workerHosts,
        decode: advertised(decode, "decode"),
      },
    });
  }

  requestIdOf(kind: LegContent["kind"]): string {
    return kind === "release" && this.pool.connector.kv.match.by !== "request id"
      ? `${this.id}-release`
      : this.id;
  }

  editsOf(kind: LegContent["kind"], params: unknown, { index } = this.body as Body): Edits {
    const { server, kv } = this.pool.connector;
    // A prefill engine must refuse a bad stop id, before a fragile decode engine does.
    const showsStopIds = kind === "prefill" && kv.fragile && this.spec.hasStopIds;
    const isIdSecret = kv.match.by === "request id" && kv.match.newId;
    const edits = legEdits(server, this.spec.api, index, {
      kind,
      params,
      requestId: this.requestIdOf(kind),
      holder: isIdSecret ? undefined : this.pool.addressOf(this.decode.engine),
      tokenIds: this.spec.tokenIds,
      stopIds: showsStopIds ? stopIdsFor(this.prefill.engine.version) : undefined,
    });
    if (!this.reusedIds || kind === "release") return edits;
    if (kind === "prefill") return this.spec.api.rendersIds ? edits : { ...edits, return_token_ids: true };
    const withIds = this.reusedIds.addTo(
      edits,
      params,
      this.decode.engine,
      this.prefilled?.reply.promptTokens,
    );
    if (withIds) this.log({ reused_ids: true });
    return withIds ?? edits;
  }

  override dropBody(): void {
    super.dropBody();
    this.reusedIds = undefined;
  }
}
