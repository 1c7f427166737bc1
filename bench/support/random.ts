export type Random = ReturnType<typeof seededRandom>;

/** A seeded linear congruential generator: enough to make a run repeatable. */
export function seededRandom(seed: number) {
  let state = seed >>> 0;
  const fraction = () => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return state / 2 ** 32;
  };
  const below = (limit: number) => Math.floor(fraction() * limit);
  return { fraction, below, pick: <Item>(items: readonly Item[]) => items[below(items.length)] };
}
