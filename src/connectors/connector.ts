// A connector describes a transfer and does no I/O. The exchange acts on the description.

import type { EngineAddress } from "../address.ts";
import type { GenerationApi } from "../api/generation.ts";
import type { PrefillReply } from "../api/replies.ts";
import type { Problem } from "../faults/problem.ts";
import type { Params } from "./params/parse.ts";
import type { KeyTable } from "./params/table.ts";

export type Role = "prefill" | "decode";
export type Dispatch = "sequential" | "concurrent";
export type TransferMode = "write" | "read";

/** What the operator said about an engine. A key is undefined where they said nothing. */
export interface PeerSettings {
  readonly bootstrap_port?: number;
  readonly remote_host?: string;
  readonly remote_port?: number;
  readonly remote_handshake_port?: number;
  readonly remote_notify_port?: number;
  readonly remote_hosts?: readonly string[];
  readonly tp_size?: number;
  readonly dp_size?: number;
  readonly dp_size_local?: number;
}

export interface PeerEngine {
  readonly address: EngineAddress;
  readonly settings: PeerSettings;
  /** The numbers of its release, where it has given them. */
  readonly version?: readonly number[] | undefined;
}

/** One data-parallel rank of an engine. */
export interface Peer {
  readonly engine: PeerEngine;
  readonly rank: number;
  /** From the connector's lookup. */
  readonly engineId: string | undefined;
  /** The address in this rank's latest prefill reply. */
  readonly reported: Params | undefined;
}

export interface Transfer {
  readonly id: string | undefined;
  readonly prefill: Peer;
  readonly decode: Peer;
  /** How many prompts the request lists, for a connector that takes batches. */
  readonly batchSize?: number | undefined;
}

/** `decode first`: the decode engine calls the proxy back with the prefill leg's parameters. */
export type Order = "sequential" | "concurrent" | "decode first";

/** What is wrong with an engine's version. */
export interface VersionFault {
  readonly isFatal: boolean;
  /** Set where the engine answers a failed transfer as if it had the KV. */
  readonly hidesFailedTransfers?: true;
  readonly cause: string;
  readonly fix: string;
}

/** How a prefill engine's hold on its KV ends. */
export interface LeaseTerms {
  /** Where this release's default is not the connector's. */
  readonly seconds?: number;
  /** Whether a decode engine extends it for as long as its core steps. */
  readonly isRenewed: boolean;
  /** Whether a read after its end gives whatever the blocks hold by then, where others hang or fail. */
  readonly lateReadSucceeds: boolean;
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
export type Handoff =
  /** `reported` is what it showed all the same, which the next attempt can use. */
  | { readonly kind: "invalid"; readonly problems: readonly Problem[]; readonly reported?: Params }
  | { readonly kind: "no KV"; readonly warnings?: readonly string[] }
  /** The decode engine has the KV already, and needs nothing from this reply. */
  | { readonly kind: "delivered" }
  | {
      readonly kind: "transfer";
      /** The decode leg's parameters; a Buffer is JSON to forward as it is. */
      params(transfer: Transfer): Params | Buffer | undefined;
      readonly reported?: Params;
      readonly blocks?: BlockCount;
      readonly warnings?: readonly string[];
    };

export interface FoundRank {
  readonly rank: number;
  readonly engineId: string;
  readonly workerHosts: readonly string[];
  readonly workerPorts: readonly number[];
}

export interface Connector {
  readonly name: string;
  /** The keys of each leg, and of the parameters by which a caller names a prefill engine. */
  readonly tables: Readonly<Record<Role | "peer", KeyTable>>;
  /** Every key that the engine reads or writes. */
  readonly knownKeys: readonly string[];
  readonly settingKeys: readonly (keyof PeerSettings)[];

  /** The APIs that the engines serve. */
  readonly apis: readonly GenerationApi[];
  /** Set where parameters are members of the body itself: every member that no caller may set. */
  readonly ownedMembers?: readonly string[];

  readonly order: Order;
  /** How long a prefill engine keeps KV that nobody has fetched. */
  readonly holdSeconds: number;
  /** Absent where no timer can take the KV from a decode leg that waits for it. */
  lease?(version: PeerEngine["version"]): LeaseTerms;
  /** Whether an engine answers correctly when a request has no parameters. */
  readonly takesPlainRequest: boolean;
  /** Whether only the decode engine named in the prefill leg can receive the KV. */
  readonly bindsDecode: boolean;
  /** Whether a decode leg that is refused, or closed before its first token, can crash the engine or strand the KV. */
  readonly fragileDecode: boolean;
  /** Whether this release of a fragile decode engine survives having a leg closed. */
  survivesClosing?(version: readonly number[]): boolean;
  /** Whether a decode engine reports a failed transfer, where others hang. */
  readonly reportsFailedTransfer: boolean;
  /** Whether the decode leg names the prefill's rank, which must then be pinned by a header. */
  readonly pinsPrefillRank: boolean;
  /** Whether the engines pair the legs by request id, which a release leg must then share. */
  readonly matchesByRequestId?: true;
  /** Whether a prefill leaves its KV on the decode engine, where a leg that finds none freezes the engine. */
  readonly pushesKv?: true;
  /** Whether a decode leg on a bad link stops the whole engine. */
  readonly badLinkFreezes?: boolean;
  /** Whether one pair of legs can serve a list of prompts. */
  readonly takesBatches?: true;
  /** Whether a prefill engine stops after one token by itself, and is sent the caller's whole request. */
  readonly limitsOwnPrefill?: true;
  /** How long a healthy engine's `/health` may take, where it runs the model. */
  readonly healthSeconds?: number;
  /** A `stop_reason` with which an engine ends an answer that is not complete. */
  readonly cutShort?: { readonly stopReason: string; readonly message: string };
  /** The likeliest cure for a decode leg that never gets its KV. */
  readonly silentDecodeFix: string;
  /** The cure for an engine that is advertised by a loopback or wildcard address. */
  readonly loopbackFix: string;

  /** Where a prefill engine lists its ranks. `read` gives undefined until the list is usable. */
  readonly lookup?: {
    url(engine: PeerEngine): URL;
    read(reply: unknown): FoundRank[] | undefined;
    readonly fix: string;
  };

  /** The address that the other side will be told, as far as it is known. */
  advertised(peer: Peer, role: Role): Params;
  /** Whether a caller's sound parameters name this prefill rank. Absent where engines take none. */
  isNamedBy?(params: Params, peer: Peer): boolean;
  newTransferId?(): string;
  /** A request id that carries the engines' addresses. No caller may see it. */
  requestId?(transfer: Transfer): string;
  /** False for an API whose requests this connector cannot split safely. */
  splits?(api: GenerationApi): boolean;
  /** The name under which the engines list the model that a request asks for. */
  listedName?(model: string): string | undefined;

  /** For the sequential order. */
  prefillParams?(transfer: Transfer): Params;
  /** For the concurrent order. A sequential connector that has it can overlap its legs on request, unless it gives none. */
  concurrentParams?(transfer: Transfer): Readonly<Record<Role, Params>> | undefined;
  /** For the decode-first order. The callback's body is checked as a prefill leg's parameters. */
  callbackParams?(url: string): Params;
  handoff(transfer: Transfer, reply: PrefillReply): Handoff;
  /** Whether the parameters in a decode engine's whole reply show that it keeps the answer's KV pinned. */
  showsPinnedAnswer?(params: unknown): boolean;

  /** Takes the major, minor and patch numbers of an engine's `/version`. */
  checkVersion?(version: readonly number[]): VersionFault | undefined;
  /** Why an engine with these settings cannot work. Each problem's path is the setting at fault. */
  checkEngine?(engine: PeerEngine, role: Role): Problem[];
  /** Settings in which engines of opposite roles clash: `got` is the first's value, `expected` the other's. */
  checkPair?(engine: PeerEngine, other: PeerEngine): Problem[];
  /** Problems between keys that are each sound on their own. */
  crossCheck?(params: Params): Problem[];
  /** Checks a leg's request id, and gives the keys that an address embedded in it stands for. */
  readRequestId?(
    requestId: string | undefined,
    leg: Role | undefined,
  ): { problems: Problem[]; embedded?: Params };
}
