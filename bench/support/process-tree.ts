// CPU and memory of a process and its descendants, from Linux's /proc.

import { readdirSync, readFileSync } from "node:fs";

function readProc(path: string): string {
  try {
    return readFileSync(`/proc/${path}`, "utf8");
  } catch {
    return "";
  }
}

const statOf = (pid: number) =>
  readProc(`${pid}/stat`)
    .replace(/^.*\) /s, "")
    .split(" ");

export function treeOf(root: number): number[] {
  const pids = readdirSync("/proc").map(Number).filter(Boolean);
  const parents = new Map(pids.map((pid) => [pid, Number(statOf(pid)[1])]));
  const tree = [root];
  for (const parent of tree) tree.push(...pids.filter((pid) => parents.get(pid) === parent));
  return tree;
}

const msPerTick = 10;

export function cpuMs(pids: number[]): number {
  return pids
    .map(statOf)
    .reduce((sum, stat) => sum + msPerTick * (Number(stat[11] ?? 0) + Number(stat[12] ?? 0)), 0);
}

/** `VmRSS` is the resident memory now, and `VmHWM` the most there has been. */
export function memoryMiB(pids: number[], field: "VmRSS" | "VmHWM"): number {
  const pattern = new RegExp(`${field}:\\s+(\\d+)`);
  return pids.reduce((sum, pid) => sum + Number(pattern.exec(readProc(`${pid}/status`))?.[1] ?? 0) / 1024, 0);
}
