// An engine, as a connector sees it.

import type { EngineAddress } from "../address.ts";
import type { Params } from "./params/parse.ts";

export type Role = "prefill" | "decode";
/** A plain engine does both, and moves no KV. */
export type EngineRole = Role | "plain";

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

/** The numbers of a release, or nothing where an engine has not given them. */
export type Version = readonly number[] | undefined;

export interface PeerEngine {
  readonly address: EngineAddress;
  readonly settings: PeerSettings;
  readonly version?: Version;
}

/** One data-parallel rank of an engine. */
export interface Peer {
  readonly engine: PeerEngine;
  readonly rank: number;
  /** From the connector's lookup. */
  readonly engineId: string | undefined;
  /** The address that the rank last gave in a reply or a callback. */
  readonly reported: Params | undefined;
}

/** The two ends of one transfer. */
export interface Peers {
  /** The attempt's own id, from which its legs' request ids are made. */
  readonly id: string;
  readonly transferId: string | undefined;
  readonly prefill: Peer;
  readonly decode: Peer;
  /** How many prompts the request lists. */
  readonly batchSize?: number | undefined;
}
