import { crc32 } from "node:zlib";
import type { Rank } from "../fleet/engine.ts";

/** The same in every replica. */
export const identityOf = ({ engine, rank }: Rank): number => crc32(`${engine.url}#${rank}`) | 0;

/** A key belongs to the rank that weighs most for it, so a change in the fleet moves few keys. */
export function weightOf(key: number, identity: number): number {
  let mixed = Math.imul(key ^ identity, 0x85ebca6b);
  mixed = Math.imul(mixed ^ (mixed >>> 15), 0xc2b2ae35);
  return (mixed ^ (mixed >>> 13)) >>> 2;
}
