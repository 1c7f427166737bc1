// Finds the engines among the processes in Linux's /proc.

import { readdir, readFile, readlink } from "node:fs/promises";
import type { Variables } from "../../connectors/host-rule.ts";
import { addressVariables } from "../../connectors/host-rule.ts";
import { isPython, isServer, type Launch, readLaunch } from "./launch.ts";

export interface EngineProcess extends Launch {
  readonly pid: number;
  /** Those that bear on its address, as it started with them. Nothing when they cannot be read. */
  readonly variables: Variables | undefined;
  readonly isInOtherNetwork: boolean;
}

interface Process {
  readonly pid: number;
  readonly parent: number;
  readonly words: readonly string[];
}

// A process may end, or belong to another user.
const read = (path: string) => readFile(`/proc/${path}`, "utf8").catch(() => undefined);
const networkOf = (pid: number | "self") => readlink(`/proc/${pid}/ns/net`).catch(() => undefined);

async function readProcess(pid: number): Promise<Process | undefined> {
  const [commandLine, status] = [await read(`${pid}/cmdline`), await read(`${pid}/status`)];
  if (!commandLine || !status) return undefined;
  return { pid, parent: Number(/^PPid:\s*(\d+)/m.exec(status)?.[1]), words: commandLine.split("\0") };
}

const isWorker = ({ words: [title = ""] }: Process) => /^(VLLM|sglang)::/.test(title);

/** Setting a worker's title overwrites its command line and variables, so those of its launcher are read. */
async function launcherOf(child: Process): Promise<Process> {
  const parent = await readProcess(child.parent);
  if (!parent) return child;
  const isFork = parent.words.join("\0") === child.words.join("\0");
  const isLauncher = isWorker(parent) || isPython(parent.words) || isServer(parent.words);
  return isFork || (isWorker(child) && isLauncher) ? launcherOf(parent) : child;
}

async function readVariables(pid: number): Promise<Variables | undefined> {
  const environment = await read(`${pid}/environ`);
  const isErased = environment && !environment.includes("=");
  if (environment === undefined || isErased) return undefined;
  const entries = environment.split("\0");
  return Object.fromEntries(
    addressVariables.flatMap((name) => {
      const entry = entries.find((each) => each.startsWith(`${name}=`));
      return entry ? [[name, entry.slice(name.length + 1)]] : [];
    }),
  );
}

async function toEngine({ pid, words }: Process): Promise<EngineProcess> {
  const network = await networkOf(pid);
  return {
    pid,
    ...readLaunch(words),
    variables: await readVariables(pid),
    isInOtherNetwork: network !== undefined && network !== (await networkOf("self")),
  };
}

/** The engine that a process belongs to, whatever it looks like. */
export async function engineWithPid(pid: number): Promise<EngineProcess | undefined> {
  const found = await readProcess(pid);
  return found && toEngine(await launcherOf(found));
}

export async function findEngines(): Promise<EngineProcess[]> {
  const launchers = new Map<number, Process>();
  const pids = (await readdir("/proc").catch(() => [])).map(Number).filter(Boolean);
  for (const pid of pids) {
    const found = await readProcess(pid);
    if (!found || !(isWorker(found) || isServer(found.words))) continue;
    const launcher = await launcherOf(found);
    launchers.set(launcher.pid, launcher);
  }
  return Promise.all([...launchers.values()].sort((a, b) => a.pid - b.pid).map(toEngine));
}
