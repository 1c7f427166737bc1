// Rendezvous hashing, by which every replica chooses the same rank for a key.

import { crc32 } from "node:zlib";
import type { Rank } from "../fleet/engine.ts";

/** The same in every replica. */
export const hashOf = ({ engine, rank }: Rank): number => crc32(`${engine.url}#${rank}`) | 0;

/** A key belongs to the rank that weighs most for it, so a change in the fleet moves few keys. */
export function weightOf(key: number, hash: number): number {
  let mixed = Math.imul(key ^ hash, 0x85ebca6b);
  mixed = Math.imul(mixed ^ (mixed >>> 15), 0xc2b2ae35);
  return (mixed ^ (mixed >>> 13)) >>> 2;
}
