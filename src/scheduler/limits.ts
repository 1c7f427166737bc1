// The two ends of the talk by which a scheduler keeps keys' limits for its front ends.

import type { KeyLimits, Refusal, Spending, ToKeeper, UseId } from "../placement/key-limits.ts";
import type { Channel } from "./channel.ts";

type Offer = [kind: "keepLimits", spending: Spending[]];
type FromKeeper =
  [kind: "keepingLimits"] | [kind: "judged", id: UseId, refusal: Refusal | null, spent: number];

/** A front end's. Gives the function that ends it. */
export function handLimitsOver(limits: KeyLimits, channel: Channel): () => void {
  channel.on<FromKeeper>({
    // An older scheduler never says this, and would leave every question unanswered.
    keepingLimits: () => limits.follow((message) => channel.send(message)),
    judged: ([, id, refusal, spent]) => limits.take(id, refusal ?? undefined, spent),
  });
  channel.send(["keepLimits", limits.spending] satisfies Offer);
  return () => limits.unfollow();
}

/** A scheduler's. Gives the function that ends the front end's requests. */
export function keepLimitsFor(limits: KeyLimits, channel: Channel): () => void {
  const uses = new Map<UseId, { readonly own: UseId; readonly tokens: number }>();
  const answer = (message: FromKeeper) => channel.send(message);
  channel.on<Offer | ToKeeper>({
    keepLimits: ([, spending]) => {
      limits.learn(spending);
      answer(["keepingLimits"]);
    },
    use: ([, id, use]) => {
      let isRefused = false;
      const own = limits.enter(use, (refusal) => {
        isRefused = refusal !== undefined;
        if (isRefused) uses.delete(id);
        answer(["judged", id, refusal ?? null, limits.spentBy(use.name)]);
      });
      if (!isRefused) uses.set(id, { own, tokens: use.tokens });
    },
    using: ([, id, use]) => uses.set(id, { own: limits.hold(use), tokens: use.tokens }),
    used: ([, id, tokens]) => {
      const use = uses.get(id);
      uses.delete(id);
      if (use) limits.leave(use.own, tokens);
    },
  });
  return () => {
    for (const { own, tokens } of uses.values()) limits.leave(own, tokens);
  };
}
