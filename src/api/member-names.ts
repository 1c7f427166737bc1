// Bodies and replies use the same few names over and over, and recalling one costs less than decoding it.

// No name that the proxy reads is longer, even with every letter escaped.
const longestName = 512;
const longestRecalled = 32;
const recent = new Array<string>(1024).fill("");

/** The name in the sound JSON string between these offsets, which exclude its quotes. */
export function nameAt(bytes: Buffer, start: number, end: number): string {
  const length = end - start;
  if (length > longestName) return `${bytes.toString("utf8", start, start + longestName)}…`;
  const middle = start + (length >> 1);
  const hash = length + 31 * (bytes[start] ?? 0) + 961 * (bytes[middle] ?? 0) + 7 * (bytes[end - 1] ?? 0);
  const slot = hash % recent.length;
  const recalled = recent[slot] as string;
  if (recalled.length === length && isAt(bytes, start, recalled)) return recalled;
  const written = bytes.toString("utf8", start, end);
  if (written.includes("\\")) return JSON.parse(`"${written}"`);
  // Only ASCII has as many letters as bytes.
  if (written.length === length && length <= longestRecalled) recent[slot] = written;
  return written;
}

function isAt(bytes: Buffer, start: number, name: string): boolean {
  for (let at = 0; at < name.length; at++) if (bytes[start + at] !== name.charCodeAt(at)) return false;
  return true;
}
