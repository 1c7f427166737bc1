// Whether KV moves between each prefill and decode engine, as far as that is known.

import { type DiagnosisCode, diagnose, type Facts } from "../faults/diagnoses.ts";
import type { Engine, Rank } from "./engine.ts";
import type { PendingLeg } from "./progress.ts";

export type LinkState = "proven" | "broken" | "unverified";

export interface LinkFault {
  /** What a request on the link meets. `unchecked` is garbage if its transfer should fail. */
  readonly sign: "hang" | "error" | "garbage" | "recompute" | "prompt" | "unchecked";
  readonly code: DiagnosisCode;
  readonly facts: Facts;
  /** The decode engine has scheduled every leg whose stream had opened by this time. */
  readonly scheduledBefore?: number | undefined;
}

export interface PromptFault extends LinkFault {
  readonly evidence: readonly string[];
}

export interface Blockage {
  readonly message: string;
  /** Whether a plain script's requests would be answered, so that a decode engine alone must serve them. */
  readonly sparesDecode: boolean;
}

const hiddenFailures: LinkFault = { sign: "unchecked", code: "failed_transfers_hidden", facts: {} };

export interface Verdict {
  readonly state: LinkState;
  /** What was seen. It may hold addresses, so it is not for callers. */
  readonly evidence: readonly string[];
  /** Set for an unverified link that gave the right answer, which another check would not improve on. */
  readonly answered?: boolean | undefined;
  /** Present when the link is broken. */
  readonly fault?: LinkFault;
}

/** A request's reason to have its link checked. A stream's silence says more than a whole reply's. */
export interface Suspicion {
  readonly kind: "silent stream" | "silence" | "failure";
  readonly sentAt: number;
  /** The leg that is silent, and its rank. */
  readonly silent?: { readonly leg: PendingLeg; readonly rank: Rank };
}

interface ChatLengths {
  readonly summary: string;
  readonly disconnects: number;
}

export class Link {
  readonly prefill: Engine;
  readonly decode: Engine;
  verdict: Verdict | undefined;
  suspicion: Suspicion | undefined;
  /** When the latest leg that is known to have got its KV was sent. */
  workedAt = Number.NEGATIVE_INFINITY;
  /** Whether a caller's request has been sent over it. */
  hasCarried = false;
  /** Two replies that counted one chat differently, where the engines cannot be asked how they render one. */
  chatLengths: ChatLengths | undefined;
  readonly #doubted: Set<Link>;

  /** `doubted` holds the links of a pool that are in doubt, so that placement need not look at the rest. */
  constructor(prefill: Engine, decode: Engine, doubted = new Set<Link>()) {
    this.prefill = prefill;
    this.decode = decode;
    this.#doubted = doubted;
  }

  /** Set while a leg on it is silent and nothing shows why. Other links are then preferred, which is safe without proof. */
  get isInDoubt(): boolean {
    return this.#doubted.has(this);
  }

  set isInDoubt(isInDoubt: boolean) {
    if (isInDoubt) this.#doubted.add(this);
    else if (this.#doubted.size > 0) this.#doubted.delete(this);
  }

  get name(): string {
    return `${this.prefill.name} → ${this.decode.name}`;
  }

  /** A leg casts no suspicion if one that was sent after it has got its KV. */
  suspect(suspicion: Suspicion): void {
    if (suspicion.sentAt > this.workedAt && this.suspicion?.kind !== "silent stream")
      this.suspicion = suspicion;
  }

  worked(sentAt: number): void {
    if (sentAt > this.workedAt) this.isInDoubt = false;
    this.workedAt = Math.max(this.workedAt, sentAt);
    if (this.suspicion && this.suspicion.sentAt <= sentAt) this.suspicion = undefined;
  }
}

export class Links {
  /** Rises with each verdict. */
  changes = 0;
  /** Each link is listed under both of its engines. */
  readonly #byEngine = new Map<Engine, Map<Engine, Link>>();
  /** The fault of each engine whose unchecked links are taken to be broken like its others. */
  readonly #presumed = new Map<Engine, LinkFault>();
  readonly #trustsTransfers: boolean;
  readonly #doubted = new Set<Link>();
  #hasFaults = false;
  #hasChatLengths = false;

  /** `trustsTransfers` lets requests be split on engines that hide a failed transfer. */
  constructor(trustsTransfers: boolean) {
    this.#trustsTransfers = trustsTransfers;
  }

  between(prefill: Engine, decode: Engine): Link {
    const known = this.find(prefill, decode);
    if (known) return known;
    const link = new Link(prefill, decode, this.#doubted);
    this.#byEngine.set(prefill, (this.#byEngine.get(prefill) ?? new Map()).set(decode, link));
    this.#byEngine.set(decode, (this.#byEngine.get(decode) ?? new Map()).set(prefill, link));
    return link;
  }

  find(one: Engine, other: Engine): Link | undefined {
    return this.#byEngine.get(one)?.get(other);
  }

  of(engine: Engine): Link[] {
    return [...(this.#byEngine.get(engine)?.values() ?? [])];
  }

  all(): Link[] {
    return [...this.#byEngine.keys()].flatMap((engine) => (engine.role === "prefill" ? this.of(engine) : []));
  }

  /** Without `decode`, whether any link of the prefill engine is. */
  isInDoubt(prefill: Engine, decode?: Engine): boolean {
    if (this.#doubted.size === 0) return false;
    return this.#doubted
      .values()
      .some((link) => link.prefill === prefill && link.decode === (decode ?? link.decode));
  }

  noteChatLengths(prefill: Engine, decode: Engine, summary: string): void {
    const disconnects = prefill.health.disconnects + decode.health.disconnects;
    this.between(prefill, decode).chatLengths = { summary, disconnects };
    this.#hasChatLengths = true;
  }

  /** Why KV does not move between the two. */
  faultOf(prefill: Engine, decode: Engine): LinkFault | undefined {
    if (!this.#hasFaults) return undefined;
    const verdict = this.find(prefill, decode)?.verdict;
    return verdict ? verdict.fault : (this.#presumed.get(decode) ?? this.#presumed.get(prefill));
  }

  /** Why a request must not be split between the two. */
  faultFor(prefill: Engine, decode: Engine, isChat: boolean): LinkFault | undefined {
    const fault = this.faultOf(prefill, decode);
    if (fault) return fault;
    if ((prefill.hidesFailedTransfers || decode.hidesFailedTransfers) && !this.#trustsTransfers)
      return hiddenFailures;
    const readDifferently = prefill.rendering.firstDifference(decode.rendering) >= 0;
    if (!readDifferently && !this.#hasChatLengths) return undefined;
    // Readings that cannot be compared are taken again before a leg is sent.
    const isInDoubt = readDifferently && !prefill.rendering.isComparableTo(decode.rendering);
    const differing = isInDoubt ? undefined : this.promptFaultOf(prefill, decode);
    return differing && (isChat || differing.code === "tokenizers_differ") ? differing : undefined;
  }

  /** How the two were last seen to make different prompts of one request. */
  promptFaultOf(prefill: Engine, decode: Engine): PromptFault | undefined {
    const difference = prefill.rendering.differenceFrom(decode.rendering, prefill.name, decode.name);
    const lengths = difference ? undefined : this.find(prefill, decode)?.chatLengths;
    const isCurrent = lengths?.disconnects === prefill.health.disconnects + decode.health.disconnects;
    const value = difference?.summary ?? (isCurrent ? lengths.summary : undefined);
    if (!value) return undefined;
    const code = difference?.isOnlyChat === false ? "tokenizers_differ" : "chat_templates_differ";
    return { sign: "prompt", code, facts: { value }, evidence: [value, ...(difference?.excerpts ?? [])] };
  }

  /** Undefined for a link of which nothing is known. */
  stateOf({ prefill, decode, verdict }: Link): LinkState | undefined {
    return this.promptFaultOf(prefill, decode) ? "broken" : verdict?.state;
  }

  /** One of their faults, if usable engines suit each other and a request can be split between no two. */
  blockage(
    engines: readonly Engine[],
    suits: (prefill: Engine, decode: Engine) => boolean,
    isChat: boolean,
  ): Blockage | undefined {
    const usable = (role: Engine["role"]) =>
      engines.filter((engine) => engine.role === role && engine.usable);
    const decodes = usable("decode");
    let found: Blockage | undefined;
    for (const prefill of usable("prefill")) {
      for (const decode of decodes.filter((each) => suits(prefill, each))) {
        const fault = this.faultFor(prefill, decode, isChat);
        if (!fault) return undefined;
        if (found?.sparesDecode) continue;
        const sparesDecode = fault.sign === "recompute" || fault.sign === "unchecked";
        if (!found || sparesDecode)
          found = { sparesDecode, message: `No link works. ${describeFault(prefill, decode, fault)}` };
      }
    }
    return found;
  }

  record(link: Link, verdict: Verdict | undefined): void {
    link.verdict = verdict;
    this.changes++;
    if (verdict?.state !== "unverified" || verdict.answered) link.isInDoubt = false;
    if (verdict?.fault || this.#hasFaults) this.#presume();
  }

  forget(engine: Engine): void {
    for (const link of this.of(engine)) link.isInDoubt = false;
    for (const other of this.#byEngine.get(engine)?.keys() ?? []) this.#byEngine.get(other)?.delete(engine);
    this.#byEngine.delete(engine);
    this.#presume();
  }

  /** An engine is at fault when two of its links are broken, none works, and a partner works with another. */
  #presume(): void {
    const broken = this.all().filter(({ verdict }) => verdict?.fault);
    const works = (engine: Engine) => this.of(engine).some(({ verdict }) => verdict?.state === "proven");
    this.#hasFaults = broken.length > 0;
    this.#presumed.clear();
    for (const { prefill, decode, verdict } of broken) {
      for (const [engine, partner] of [
        [prefill, decode],
        [decode, prefill],
      ] as const) {
        const isAtFault = this.of(engine).filter((link) => link.verdict?.fault).length > 1 && !works(engine);
        if (isAtFault && works(partner) && verdict?.fault) {
          this.#presumed.set(engine, { ...verdict.fault, scheduledBefore: undefined });
        }
      }
    }
  }
}

/** The diagnosis for a caller, who may learn engines' names but not their addresses. */
export function describeFault(prefill: Engine, decode: Engine, { sign, code, facts }: LinkFault): string {
  const { cause, fix } = diagnose(code, sign === "prompt" ? facts : { variable: facts.variable });
  const trouble = sign === "prompt" || sign === "unchecked" ? "cannot safely go" : "does not move";
  return `KV ${trouble} from ${prefill.name} to ${decode.name}. ${cause} ${fix}`;
}

export function linkAsJson(links: Links, { prefill, decode, verdict }: Link) {
  const differing = links.promptFaultOf(prefill, decode);
  const fault = differing ?? links.faultOf(prefill, decode);
  return {
    prefill: prefill.name,
    decode: decode.name,
    state: fault ? "broken" : (verdict?.state ?? "unverified"),
    evidence: (differing ?? verdict)?.evidence ?? [
      fault ? "the other links of one of its engines are broken" : "it has not been checked",
    ],
    ...(fault && { sign: fault.sign, ...diagnose(fault.code, fault.facts) }),
  };
}
