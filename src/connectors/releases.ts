// What each engine release can do, and which releases each connector serves. docs/releases.md prints both tables.

import type { Version } from "./peer.ts";

/** An Ascend engine reports the release of the vLLM under it. */
export type Program = "vLLM" | "SGLang";
type Release = readonly number[];

/** An open end is left out. */
export interface Span {
  readonly from?: Release;
  readonly before?: Release;
}

interface Behaviour extends Span {
  readonly program: Program;
  readonly does: string;
  /** Whether an engine of unknown release is taken to do it. */
  readonly isAssumed: boolean;
}

const since = (program: Program, from: Release, isAssumed: boolean, does: string): Behaviour => ({
  program,
  from,
  isAssumed,
  does,
});

export const behaviours = {
  nixlLongHold: since("vLLM", [0, 11], true, "NIXL keeps unfetched KV for 480 s, and not 120 s"),
  nixlRequestIds: since("vLLM", [0, 13], true, "A NIXL decode leg needs `remote_request_id`"),
  nixlGroups: since("vLLM", [0, 18], true, "NIXL's `remote_block_ids` has one array per KV cache group"),
  ascendRequestIds: since("vLLM", [0, 18], true, "An Ascend decode leg needs `remote_request_id`"),
  staleBlockLabel: {
    ...since("vLLM", [0, 18], false, "`block_size` in `vllm:cache_config_info` may be stale"),
    before: [0, 23],
  },
  splitsEveryApi: since("vLLM", [0, 19], true, "Responses and Messages take `kv_transfer_params`"),
  nixlLeases: since("vLLM", [0, 22], true, "NIXL keeps unfetched KV for 30 s, which a decode engine renews"),
  moriioKeys: since("vLLM", [0, 24], true, "MoRIIO reads its peer's address from the three keys"),
  moriioEqualSizes: since(
    "vLLM",
    [0, 27],
    true,
    "MoRIIO takes a missing `tp_size` for its own, and not for 1",
  ),
  refusesStopIds: since("vLLM", [0, 29], false, "A stop id outside the vocabulary is refused"),
  moriioGroups: since("vLLM", [0, 30], true, "MoRIIO's `remote_block_ids` has one array per KV cache group"),
  moriioBareRead: since("vLLM", [0, 31], false, "A MoRIIO prefill leg in read mode needs no address or id"),
  mooncakeClosing: since(
    "vLLM",
    [0, 32],
    false,
    "A Mooncake decode engine survives a leg that is closed early",
  ),
  takesPromptIds: since(
    "vLLM",
    [0, 32],
    false,
    "A long prompt is tokenised once, and its decode leg has the ids",
  ),
  moriioPlainWrite: since(
    "vLLM",
    [0, 32],
    false,
    "A MoRIIO decode engine in write mode takes a plain request",
  ),
  moriioPlainRead: since("vLLM", [0, 33], false, "A MoRIIO decode engine in read mode takes a plain request"),
  responsesRank: since("vLLM", [0, 33], false, "Responses honours the data-parallel rank header"),
  messagesMinTokens: since(
    "vLLM",
    [0, 34],
    false,
    "Messages takes `min_tokens`, so MoRIIO's write mode splits it",
  ),
  pushTransferIds: since("vLLM", [0, 36], true, "NIXL push pairs the legs by `transfer_id`"),
  sglangResponses: since("SGLang", [0, 5, 20], true, "Responses takes the `bootstrap_*` members"),
  sglangMessages: since("SGLang", [0, 5, 22], true, "Messages takes the `bootstrap_*` members"),
} satisfies Record<string, Behaviour>;

export type BehaviourName = keyof typeof behaviours;

/** Whether every engine that may get a request does this. */
export type Does = (name: BehaviourName) => boolean;

export function isBefore(version: Release, other: Release): boolean {
  return (other.map((number, at) => (version[at] ?? 0) - number).find(Boolean) ?? 0) < 0;
}

const isWithin = (version: Release, { from, before }: Span) =>
  !(from && isBefore(version, from)) && (!before || isBefore(version, before));

export function does(name: BehaviourName, version: Version): boolean {
  return version ? isWithin(version, behaviours[name]) : behaviours[name].isAssumed;
}

/** The first release that does it, as "vLLM 0.18". */
export const firstWith = (name: BehaviourName): string =>
  `${behaviours[name].program} ${behaviours[name].from?.join(".")}`;

/** What is wrong with an engine's release. */
export interface VersionFault {
  readonly isFatal: boolean;
  /** Set where the engine answers a failed transfer as if it had the KV. */
  readonly hidesFailedTransfers?: true;
  readonly cause: string;
  readonly fix: string;
}

/** The releases under one connector. */
export interface Support {
  readonly program: Program;
  /** Those whose own code `npm run test:engines` runs, oldest first. */
  readonly tested: readonly Release[];
  readonly faults: readonly (Span & VersionFault)[];
}

const vllm = (faults: Support["faults"], oldest: Release): Support => ({
  program: "vLLM",
  tested: [oldest, [0, 30], [0, 36]],
  faults,
});

const ascend: Support = {
  program: "vLLM",
  tested: [
    [0, 20, 2],
    [0, 24],
    [0, 35],
  ],
  faults: [
    {
      before: [0, 20, 2],
      isFatal: false,
      hidesFailedTransfers: true,
      cause: "before 0.20.2rc1, vllm-ascend answers a failed transfer with status 200 and wrong text",
      fix: "Upgrade vllm-ascend. Until then no request is split on this engine, unless --trust-transfers accepts that risk.",
    },
  ],
};

export const support = {
  mooncake: vllm(
    [
      {
        before: [0, 16],
        isFatal: true,
        cause: "before vLLM 0.16, MooncakeConnector has no bootstrap server and takes other parameters",
        fix: "Run vLLM 0.16 or later, or set --connector to what the engine runs.",
      },
    ],
    [0, 20],
  ),
  moriio: vllm(
    [
      {
        before: behaviours.moriioKeys.from,
        isFatal: true,
        cause:
          "before vLLM 0.24, MoRIIO does not read its peer's address from these keys, and a leg kills the engine",
        fix: "Run vLLM 0.24 or later.",
      },
    ],
    [0, 24],
  ),
  nixl: vllm([], [0, 20]),
  "nixl-push": vllm(
    [
      {
        before: [0, 24],
        isFatal: false,
        cause: "vLLM has no NixlPushConnector before 0.24",
        fix: "Set --connector to what the engine runs, or run vLLM 0.24 or later.",
      },
    ],
    [0, 24],
  ),
  ascend,
  "ascend-layerwise": ascend,
  "p2p-nccl": {
    program: "vLLM",
    tested: [],
    faults: [
      {
        from: [0, 14],
        before: [0, 17],
        isFatal: true,
        cause: "on vLLM 0.14 to 0.16 every P2P NCCL request hangs, as each engine changes the request id",
        fix: "Run vLLM 0.13 or 0.17 to 0.23, or use another connector.",
      },
      {
        from: [0, 17],
        before: [0, 24],
        isFatal: false,
        cause: "on vLLM 0.17 to 0.23 P2P NCCL requests hang unless the engines keep their request ids",
        fix: "Run both engines with VLLM_DISABLE_REQUEST_ID_RANDOMIZATION=1.",
      },
      {
        from: [0, 24],
        isFatal: false,
        cause: "vLLM 0.24 and later have no P2pNcclConnector",
        fix: "Set --connector to what the engine runs, or run vLLM 0.23 or earlier.",
      },
    ],
  },
  sglang: {
    program: "SGLang",
    tested: [
      [0, 5, 10],
      [0, 5, 20],
      [1, 0],
    ],
    faults: [],
  },
} satisfies Record<string, Support>;

/** A known fault of the release or, failing that, a warning where it lies outside those that are tested. */
export function faultOf({ program, tested, faults }: Support, version: Release): VersionFault | undefined {
  const known = faults.find((span) => isWithin(version, span));
  const [oldest, newest] = [tested[0], tested.at(-1)];
  if (known || !oldest || !newest) return known;
  const isOlder = isBefore(version, oldest);
  if (!isOlder && !isBefore(newest, version.slice(0, newest.length))) return undefined;
  const range = `${program} ${oldest.join(".")} to ${newest.join(".")}`;
  return {
    isFatal: false,
    cause: `this connector is tested on ${range} only`,
    fix: `It is served. If transfers fail, ${isOlder ? "upgrade the engine" : "upgrade pd-proxy"}.`,
  };
}
