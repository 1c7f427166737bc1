// Skips the long runs that make up most of a prompt, several bytes at a time. Each function gives the offset
// of the first byte that it cannot vouch for, and starts no stride past `last`.

/** How far past `last` any of them may read. */
export const longestStride = 32;

const backslash = 0x5c;
const comma = 0x2c;
const zero = 0x30;
const topBits = 0x80808080;

export function byteSet(characters: string): Uint8Array {
  const set = new Uint8Array(256);
  for (const byte of Buffer.from(characters)) set[byte] = 1;
  return set;
}

export const shortEscapes = byteSet('"\\/bfnrt');

// These look at four bytes at once, and set a byte's top bit to mark it. Only the first mark is exact.

/** Marks quotes, backslashes and control characters. */
const markSpecials = (word: number) =>
  (((word ^ 0x02020202) - 0x21212121) | ((word ^ 0x5c5c5c5c) - 0x01010101)) & ~word & topBits;
const markNonDigits = (word: number) => ((word - 0x30303030) | (word + 0x46464646) | word) & topBits;
/** The index of the first marked byte, or -1. */
const firstMarked = (marks: number) => (31 - Math.clz32(marks & -marks)) >> 3;

/** Skips ordinary characters and two-byte escapes. */
export function skipPlainText(words: DataView, start: number, last: number): number {
  let at = start;
  while (at <= last) {
    // Unrolled, since V8 spends as much on a turn of the loop as on a word.
    let marks = markSpecials(words.getInt32(at, true));
    if (marks === 0) {
      at += 4;
      marks = markSpecials(words.getInt32(at, true));
    }
    if (marks === 0) {
      at += 4;
      marks = markSpecials(words.getInt32(at, true));
    }
    if (marks === 0) {
      at += 4;
      marks = markSpecials(words.getInt32(at, true));
    }
    if (marks === 0) at += 4;
    else {
      at += firstMarked(marks);
      const pair = words.getUint16(at, true);
      if ((pair & 0xff) !== backslash || shortEscapes[pair >> 8] === 0) break;
      at += 2;
    }
  }
  return at;
}

/** Base64 has nothing below `#`, as quotes and control characters are, and that is quicker to rule out. */
export function skipBase64(words: DataView, start: number, last: number): number {
  const marksAt = (offset: number) => (words.getInt32(offset, true) - 0x23232323) | 0;
  let at = start;
  for (; at <= last; at += 32) {
    const first = marksAt(at) | marksAt(at + 4) | marksAt(at + 8) | marksAt(at + 12);
    const second = marksAt(at + 16) | marksAt(at + 20) | marksAt(at + 24) | marksAt(at + 28);
    if (((first | second) & topBits) !== 0) break;
  }
  if (at - start < 256) return start;
  const escapeAt = Buffer.from(words.buffer, words.byteOffset + start, at - start).indexOf(backslash);
  return escapeAt < 0 ? at : start + escapeAt;
}

/** Skips the positive integers, each with its comma, that make up a prompt of token ids. */
export function skipIntegerItems(words: DataView, start: number, last: number): number {
  let at = start;
  while (at <= last) {
    const word = words.getInt32(at, true);
    const first = markNonDigits(word);
    const digits =
      first !== 0 ? firstMarked(first) : 4 + firstMarked(markNonDigits(words.getInt32(at + 4, true)));
    if (digits === 0 || (word & 0xff) === zero || words.getUint8(at + digits) !== comma) break;
    at += digits + (words.getUint8(at + digits + 1) === 0x20 ? 2 : 1);
  }
  return at;
}
