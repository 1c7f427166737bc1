// A connector describes a transfer and does no I/O. The exchange acts on the description.

import type { GenerationApi, ParsedRequest, UnsplittableReason } from "../api/generation.ts";
import type { PrefillReply } from "../api/replies.ts";
import type { Problem } from "../faults/problem.ts";
import type { Deployment } from "./deployment.ts";
import type { Params } from "./params/parse.ts";
import type { KeyTable } from "./params/table.ts";
import type { Peer, Peers, Role, Version } from "./peer.ts";
import type { BehaviourName, Does } from "./releases.ts";
import type { EngineServer } from "./server.ts";

export interface Connector {
  readonly name: string;
  /** The program that its engines run. */
  readonly server: EngineServer;
  readonly params: ParamRules;
  readonly order: LegOrder;
  readonly kv: KvPolicy;
  /** How its engines are set up, for the checks of a configuration and for `doctor`. */
  readonly deployment: Deployment;
}

/** What sound parameters look like. */
export interface ParamRules {
  /** The keys of each leg, and of the parameters by which a caller names a prefill engine. */
  readonly tables: Readonly<Record<Role | "peer", KeyTable>>;
  /** What only some releases ask of a leg besides. */
  readonly byRelease?: readonly ReleaseRule[];
  /** Every key that the engine reads or writes. */
  readonly knownKeys: readonly string[];
  /** Typical mistakes, for the demo to show. */
  readonly malformedExample: Params;
  /** Whether a caller's sound parameters name this prefill rank. Absent where callers can name none. */
  isNamedBy?(params: Params, peer: Peer): boolean;
  /** Problems between keys that are each sound on their own. Without a leg, they are a peer's address or settings. */
  crossCheck?(params: Params, leg?: Role): readonly Problem[];
  /** What looks wrong between a leg's keys, though an engine may be able to use it. */
  doubts?(params: Params, leg: Role): readonly Problem[];
  /** Checks a leg's request id, and gives the keys that an address embedded in it stands for. */
  readRequestId?(
    id: string | undefined,
    leg: Role | undefined,
    version: Version,
  ): { problems: Problem[]; embedded?: Params };
}

export interface ReleaseRule {
  readonly leg: Role;
  readonly keys: KeyTable;
  /** It holds from the release that first has this behaviour, or before that one. */
  readonly holds: "from" | "before";
  readonly behaviour: BehaviourName;
  /** Set where an engine still answers rightly without the keys. */
  readonly onlyWarns?: true;
}

export type LegOrder = SequentialOrder | ConcurrentOrder | DecodeFirstOrder | { readonly kind: "plain" };
export type BothParams = Readonly<Record<Role, Params>>;

/** The prefill's reply leads to the decode leg. */
export interface SequentialOrder {
  readonly kind: "sequential";
  prefillParams(peers: Peers): Params | undefined;
  handoff(peers: Peers, reply: PrefillReply): Handoff;
  /** Lets `--dispatch concurrent` send both legs at once, unless it gives nothing. */
  concurrentParams?(peers: Peers): BothParams | undefined;
}

/** Both legs go at once. */
export interface ConcurrentOrder {
  readonly kind: "concurrent";
  params(peers: Peers): BothParams;
}

/** The decode engine calls the proxy back with the prefill leg's parameters. */
export interface DecodeFirstOrder {
  readonly kind: "decode first";
  decodeParams(callbackUrl: string): Params;
  /** Throws the Fault to answer an unsound callback with. */
  readCallback(params: Params, requestId: string): PeerFacts;
  /** The cure for a decode engine that never calls back. */
  readonly fix: string;
}

/** What an engine's reply or callback shows about it. */
export interface PeerFacts {
  readonly reported?: Params;
  readonly blocks?: BlockCount;
  readonly warnings?: readonly string[];
}

/** What a reply says about its engine's block size. */
export interface BlockCount {
  /** The ids in the longest KV cache group. */
  readonly ids: number;
  readonly leastTokens: number | undefined;
  readonly mostTokens: number | undefined;
  /** Where the engine states it. */
  readonly size: number | undefined;
}

/** What a prefill's reply leads to. */
export type Handoff = PeerFacts &
  (
    | { readonly kind: "invalid"; readonly problems: readonly Problem[] }
    | { readonly kind: "no KV" }
    /** Gives the decode leg's parameters. A Buffer is JSON to forward as it is. */
    | { readonly kind: "transfer"; params(peers: Peers): Params | Buffer | undefined }
  );

/** How a prefill engine keeps KV that nobody has fetched. */
export interface HoldTerms {
  readonly seconds: number;
  /** Set where a decode engine extends the hold for as long as its core steps. */
  readonly isRenewed?: true;
  /** What a decode leg that is still waiting gets once the hold has ended. `stale KV` is another request's. */
  readonly lateRead: "its KV" | "nothing" | "stale KV";
}

/** What can happen to KV, and to the engines that move it. */
export interface KvPolicy {
  hold(version: Version): HoldTerms;
  /** How the engines tell that two legs belong together. A transfer id is known on one prefill rank only. */
  readonly match:
    | { readonly by: "params" }
    | { readonly by: "transfer id"; newId(): string }
    /** An id from `newId` carries the engines' addresses, so no caller may see it. */
    | { readonly by: "request id"; newId?(peers: Peers): string };
  /**
   * Which decode engine can have the KV: any, or only the one that the prefill leg names. `pushed` KV is also
   * left on that engine, where a leg that finds none freezes it.
   */
  readonly receiver: "any" | "named" | "pushed";
  /** What a failed transfer does: ends both legs with an error, hangs the decode leg, or stops the whole engine. */
  readonly onFailure: "error" | "hang" | "freeze";
  /** Whether an engine answers correctly when a request has no parameters. */
  readonly servesAlone: boolean;
  /** Where they do not all, the behaviour of the decode engines that do. */
  readonly servesAloneWith?: BehaviourName;
  /** Set where a decode engine fetches only the blocks that it has not cached. */
  readonly transfersOnlyMisses?: true;
  /** Present where a decode leg that is refused, or closed early, can crash its engine or strand the KV. */
  readonly fragile?: Fragility;
  /** What makes a request unsafe to split, if anything does. */
  unsplittable(api: GenerationApi, request: ParsedRequest, enginesDo: Does): UnsplittableReason | undefined;
  /** Whether the parameters in a decode engine's whole reply show that it keeps the answer's KV pinned. */
  showsPinnedAnswer?(params: unknown): boolean;
}

export interface Fragility {
  /** Whether this release of the decode engine survives having a leg closed once its prefill has ended. */
  survivesClosing?(version: readonly number[]): boolean;
  /** A small completion that pins KV under the transfer's id, for the fetch that closing a leg sets off. */
  standIn?(peers: Peers, model: string | undefined): object;
  /** How many decode legs whose prefill failed one prefill engine can bear within a hold. */
  readonly mostStranded?: number;
}
