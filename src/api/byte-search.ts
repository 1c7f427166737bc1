// Searches JSON that has not been parsed.

const reach = 64;

/** Whether `text` is anywhere followed by what `pattern` matches. Only the bytes just after each `text` are decoded. */
export function isFollowedBy(bytes: Buffer, text: string, pattern: RegExp): boolean {
  for (let at = bytes.indexOf(text); at >= 0; at = bytes.indexOf(text, at + text.length)) {
    if (pattern.test(bytes.toString("latin1", at + text.length, at + text.length + reach))) return true;
  }
  return false;
}
