// Shortens names for the matrix, so that they still differ. A fleet's pods share most of theirs.

const longest = 12;

function part(name: string, from: number, length: number): string {
  return `${from > 0 ? "…" : ""}${name.slice(from, from + length)}${from + length < name.length ? "…" : ""}`;
}

/** One label for each name. Where no short ones differ, they are the names. */
export function labelsFor(names: readonly string[]): readonly string[] {
  const [first = ""] = names;
  const differsAt = [...first].findIndex((letter, at) => names.some((name) => name[at] !== letter));
  const shared = Math.max(0, differsAt);
  const cuts = [
    (name: string) => part(name, name.length - longest, longest),
    (name: string) => part(name, Math.max(0, shared - longest / 2), longest),
    (name: string) => part(name, shared, longest / 2) + name.slice(-longest / 2),
  ];
  const candidates = cuts.map((cut) => names.map((name) => (name.length > longest + 1 ? cut(name) : name)));
  return candidates.find((labels) => new Set(labels).size === new Set(names).size) ?? names;
}
