// Each key's requests in flight and recent tokens. A process counts its own and those of the front ends that follow
// it. While it follows a scheduler itself, that one judges, and the counts here are ready for when it is lost.

import type { Clock } from "../clock.ts";
import type { Limits } from "./tenant.ts";

/** One request's use of its key. It brings the limits along, so that a scheduler needs no keys of its own. */
export interface Use extends Limits {
  readonly name: string;
  /** Charged at once, and corrected when the request ends. */
  readonly tokens: number;
}

export interface Refusal {
  readonly limit: keyof Limits;
  readonly retryAfterSeconds: number;
}

export type UseId = number;
export type Spending = [name: string, tokens: number, tokensPerMinute: number];

export type ToKeeper =
  | [kind: "use", id: UseId, use: Use]
  /** One that was allowed before this line began. */
  | [kind: "using", id: UseId, use: Use]
  /** It also withdraws one that has yet to be judged. */
  | [kind: "used", id: UseId, tokens: number];

interface Account {
  inFlight: number;
  /** It drains at the key's rate. */
  spent: number;
  spentAt: number;
  tokensPerMinute: number;
}

type OnVerdict = (refusal: Refusal | undefined) => void;

export class KeyLimits {
  readonly #clock: Clock;
  readonly #accounts = new Map<string, Account>();
  readonly #open = new Map<UseId, Use>();
  readonly #asking = new Map<UseId, { readonly use: Use; readonly onVerdict: OnVerdict }>();
  #send: ((message: ToKeeper) => void) | undefined;
  #lastId = 0;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  get spending(): Spending[] {
    return Array.from(this.#accounts, ([name, { tokensPerMinute }]) => [
      name,
      this.spentBy(name),
      tokensPerMinute,
    ]);
  }

  spentBy(name: string): number {
    return this.#accountOf(name).spent;
  }

  /** Calls back once, maybe at once, unless `leave` comes first. */
  enter(use: Use, onVerdict: OnVerdict): UseId {
    const id = ++this.#lastId;
    this.#asking.set(id, { use, onVerdict });
    if (this.#send) this.#send(["use", id, use]);
    else this.take(id, this.#judge(use));
    return id;
  }

  /** Counts a request that was allowed and charged elsewhere. */
  hold(use: Use): UseId {
    const id = ++this.#lastId;
    this.#open.set(id, use);
    this.#accountOf(use.name).inFlight++;
    this.#send?.(["using", id, use]);
    return id;
  }

  /** `tokens` is what it took in the end. */
  leave(id: UseId, tokens: number): void {
    const use = this.#open.get(id);
    if (this.#open.delete(id) || this.#asking.delete(id)) this.#send?.(["used", id, tokens]);
    if (use) this.#count(use, -1, tokens - use.tokens);
  }

  /** A scheduler's verdict comes with its own count of the key's tokens. */
  take(id: UseId, refusal: Refusal | undefined, spent?: number): void {
    const asking = this.#asking.get(id);
    if (!asking) return;
    const { use, onVerdict } = asking;
    this.#asking.delete(id);
    if (!refusal) this.#open.set(id, use);
    const account = this.#count(use, refusal ? 0 : 1, refusal ? 0 : use.tokens);
    account.spent = spent ?? account.spent;
    onVerdict(refusal);
  }

  /** Front ends that had one scheduler each know the whole count, so theirs are not added up. */
  learn(spending: readonly Spending[]): void {
    for (const [name, spent, tokensPerMinute] of spending) {
      const account = this.#accountOf(name);
      account.spent = Math.max(account.spent, spent);
      account.tokensPerMinute ||= tokensPerMinute;
    }
  }

  follow(send: (message: ToKeeper) => void): void {
    this.#send = send;
    for (const [id, use] of this.#open) send(["using", id, use]);
  }

  unfollow(): void {
    this.#send = undefined;
    for (const [id, { use }] of this.#asking) this.take(id, this.#judge(use));
  }

  /** A key that has any tokens left may overdraw, or a prompt larger than its limit could never be sent. */
  #judge({ name, maxInFlight, tokensPerMinute }: Use): Refusal | undefined {
    const { inFlight, spent } = this.#accountOf(name);
    if (tokensPerMinute && spent >= tokensPerMinute) {
      const retryAfterSeconds = Math.floor((60 * (spent - tokensPerMinute)) / tokensPerMinute) + 1;
      return { limit: "tokensPerMinute", retryAfterSeconds };
    }
    return maxInFlight && inFlight >= maxInFlight
      ? { limit: "maxInFlight", retryAfterSeconds: 1 }
      : undefined;
  }

  #count({ name, tokensPerMinute = 0 }: Use, requests: number, tokens: number): Account {
    const account = this.#accountOf(name);
    account.inFlight += requests;
    // A request that ends may have begun under an earlier limit.
    if (requests >= 0) account.tokensPerMinute = tokensPerMinute;
    if (account.tokensPerMinute) account.spent = Math.max(0, account.spent + tokens);
    return account;
  }

  #accountOf(name: string): Account {
    const now = this.#clock.now();
    const account = this.#accounts.getOrInsertComputed(name, () => ({
      inFlight: 0,
      spent: 0,
      spentAt: now,
      tokensPerMinute: 0,
    }));
    account.spent = Math.max(0, account.spent - ((now - account.spentAt) * account.tokensPerMinute) / 60_000);
    account.spentAt = now;
    return account;
  }
}
