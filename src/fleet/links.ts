// Whether KV moves between each prefill and decode engine, as far as that is known.

import { type DiagnosisCode, diagnose, type Facts } from "../faults/diagnoses.ts";
import type { Engine } from "./engine.ts";

export type LinkState = "proven" | "broken" | "unverified";

export interface LinkFault {
  /** What a request on the link meets. */
  readonly sign: "hang" | "error" | "garbage" | "recompute";
  readonly code: DiagnosisCode;
  readonly facts: Facts;
  /** The decode engine has scheduled every leg whose stream had opened by this time. */
  readonly scheduledBefore?: number | undefined;
}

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
}

export class Link {
  readonly prefill: Engine;
  readonly decode: Engine;
  verdict: Verdict | undefined;
  suspicion: Suspicion | undefined;
  /** When the latest leg that is known to have got its KV was sent. */
  workedAt = Number.NEGATIVE_INFINITY;

  constructor(prefill: Engine, decode: Engine) {
    this.prefill = prefill;
    this.decode = decode;
  }

  get name(): string {
    return `${this.prefill.name} → ${this.decode.name}`;
  }

  /** A later leg that got its KV clears an earlier one's. */
  suspect(kind: Suspicion["kind"], sentAt: number): void {
    if (sentAt <= this.workedAt || this.suspicion?.kind === "silent stream") return;
    this.suspicion = { kind, sentAt };
  }

  worked(sentAt: number): void {
    this.workedAt = Math.max(this.workedAt, sentAt);
    if (this.suspicion && this.suspicion.sentAt <= sentAt) this.suspicion = undefined;
  }
}

export class Links {
  /** Each link is listed under both of its engines. */
  readonly #byEngine = new Map<Engine, Map<Engine, Link>>();
  /** The fault of each engine whose unchecked links are taken to be broken like its others. */
  readonly #presumed = new Map<Engine, LinkFault>();
  #hasFaults = false;

  between(prefill: Engine, decode: Engine): Link {
    const known = this.find(prefill, decode);
    if (known) return known;
    const link = new Link(prefill, decode);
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

  faultOf(prefill: Engine, decode: Engine): LinkFault | undefined {
    if (!this.#hasFaults) return undefined;
    const verdict = this.find(prefill, decode)?.verdict;
    return verdict ? verdict.fault : (this.#presumed.get(decode) ?? this.#presumed.get(prefill));
  }

  /** The diagnosis, if usable engines suit each other and every link between them is broken. */
  explainNone(
    engines: readonly Engine[],
    suits: (prefill: Engine, decode: Engine) => boolean,
  ): string | undefined {
    if (!this.#hasFaults) return undefined;
    const usable = (role: Engine["role"]) =>
      engines.filter((engine) => engine.role === role && engine.usable);
    const decodes = usable("decode");
    let first: string | undefined;
    for (const prefill of usable("prefill")) {
      for (const decode of decodes.filter((each) => suits(prefill, each))) {
        const fault = this.faultOf(prefill, decode);
        if (!fault) return undefined;
        first ??= describeFault(prefill, decode, fault);
      }
    }
    return first && `No link works. ${first}`;
  }

  record(link: Link, verdict: Verdict | undefined): void {
    link.verdict = verdict;
    this.#presume();
  }

  forget(engine: Engine): void {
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
export function describeFault(prefill: Engine, decode: Engine, { code, facts }: LinkFault): string {
  const { cause, fix } = diagnose(code, { variable: facts.variable });
  return `KV does not move from ${prefill.name} to ${decode.name}. ${cause} ${fix}`;
}

export function linkAsJson(links: Links, { prefill, decode, verdict }: Link) {
  const fault = links.faultOf(prefill, decode);
  return {
    prefill: prefill.name,
    decode: decode.name,
    state: fault ? "broken" : (verdict?.state ?? "unverified"),
    evidence: verdict?.evidence ?? [
      fault ? "the other links of one of its engines are broken" : "it has not been checked",
    ],
    ...(fault && { sign: fault.sign, ...diagnose(fault.code, fault.facts) }),
  };
}
