// zlib.crc32 would do, but a call for each block of a prompt costs twice as much as this.

const stride = 16;
const samples = 256;

function mix(hash: number, value: number): number {
  const product = Math.imul((hash + value) | 0, 0x9e3779b1);
  return product ^ (product >>> 15);
}

/** Continues `hash` over a span of `bytes`. */
export function hashSpan(hash: number, bytes: DataView, start: number, end: number): number {
  // `| 0` keeps V8 to integers.
  let mixed = hash | 0;
  let at = start | 0;
  for (; at + stride <= end; at += stride) {
    const sum =
      bytes.getInt32(at, true) +
      Math.imul(bytes.getInt32(at + 4, true), 0x85ebca6b) +
      Math.imul(bytes.getInt32(at + 8, true), 0xc2b2ae35) +
      Math.imul(bytes.getInt32(at + 12, true), 0x27d4eb2f);
    mixed = mix(mixed, sum | 0);
  }
  for (; at < end; at++) mixed = mix(mixed, bytes.getUint8(at));
  return mixed;
}

/**
 * Continues `hash` over the length and a sample of a span of at least 4 KiB. That tells compressed media apart,
 * and a miss costs only a wrong guess about a cache.
 */
export function hashSample(hash: number, bytes: DataView, start: number, end: number): number {
  const step = Math.floor((end - start) / samples);
  let mixed = mix(hash, end - start);
  for (let at = end; at - step >= start; at -= step) mixed = hashSpan(mixed, bytes, at - stride, at);
  return mixed;
}
