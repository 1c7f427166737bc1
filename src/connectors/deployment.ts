// How a connector's engines are set up, and what goes wrong there.

import type { DiagnosisCode } from "../faults/diagnoses.ts";
import type { Problem } from "../faults/problem.ts";
import type { HostRule } from "./host-rule.ts";
import type { Params } from "./params/parse.ts";
import type { EngineRole, Peer, PeerEngine, PeerSettings, Role } from "./peer.ts";
import type { Support } from "./releases.ts";

export type TransferMode = "write" | "read";

export interface Deployment {
  /** The values of `kv_connector` in `--kv-transfer-config` that choose it. */
  readonly classes: readonly string[];
  /** Where the engines have modes, the one that the proxy expects. */
  readonly mode?: TransferMode;
  readonly settingKeys: readonly (keyof PeerSettings)[];
  /** The ports that its example script gives engines by default, where they are not the usual ones. */
  readonly scriptPorts?: Readonly<Record<Role, number>>;
  /** Absent where the engines may run any program. */
  readonly releases?: Support;
  readonly host: HostRule;
  readonly lookup?: Lookup;
  readonly agreement: Agreement;
  /** The likeliest cause of a broken link. */
  readonly linkFault: DiagnosisCode;
  /** The cures for a decode leg that never gets its KV, and for an engine that advertises a loopback address. */
  readonly fixes: { readonly silentDecode: string; readonly loopback: string };

  /** The address that the other side will be told, as far as it is known. */
  advertised(peer: Peer, role: EngineRole): Params;
  /** Why an engine with these settings cannot work. Each problem's path is the setting at fault. */
  checkEngine?(engine: PeerEngine, role: EngineRole): Problem[];
  /** The keys of vLLM's extra config or environment that set the hold, in seconds. The first that is set counts. */
  readonly holdSettings?: readonly string[];
}

/** Where a prefill engine lists its ranks. */
export interface Lookup {
  url(engine: PeerEngine): URL;
  /** Where to look when nothing answers there, if the settings name another host. */
  otherUrl(engine: PeerEngine): URL | undefined;
  /** Gives undefined until the list is usable. */
  read(reply: unknown): FoundRank[] | undefined;
  readonly fix: string;
}

export interface FoundRank {
  readonly rank: number;
  readonly engineId: string;
  readonly workerHosts: readonly string[];
  readonly workerPorts: readonly number[];
}

export type Trait = "version" | "model path" | "dtype" | "KV cache dtype";

/** What the two engines of a link must have in common. */
export interface Agreement {
  readonly tpSize: SizeRule;
  readonly blockSize: SizeRule;
  /** The traits in which an engine refuses a peer that differs, and the diagnosis of that. */
  readonly enforced?: { readonly traits: readonly Trait[]; readonly code: DiagnosisCode };
}

export interface SizeRule {
  allows(prefill: number, decode: number): boolean;
  /** Completes "Run the engines with …". */
  readonly wants: string;
}

export const anySizes: SizeRule = { allows: () => true, wants: "any sizes" };
export const equalSizes: SizeRule = { allows: (prefill, decode) => prefill === decode, wants: "equal sizes" };
export const dividingSizes: SizeRule = {
  allows: (prefill, decode) => Math.max(prefill, decode) % Math.min(prefill, decode) === 0,
  wants: "sizes of which one divides the other",
};
