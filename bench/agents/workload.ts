// Coding agents that each work through conversations, sending a request when the last has ended.

import { readFileSync } from "node:fs";
import { crc32 } from "node:zlib";
import { seededRandom } from "../support/random.ts";
import { percentile } from "../support/report.ts";
import { blockTokens, type PromptBlocks } from "../ttft/block-cache.ts";
import type { Timeline } from "../ttft/prefill-model.ts";
import { inWholeIds } from "../ttft/prompts.ts";

export interface Turn extends PromptBlocks {
  readonly session: string;
  readonly thoughtMs: number;
  readonly answerTokens: number;
}

export interface Timed {
  readonly firstTokenAt: number;
  readonly endAt: number;
}

const commonBlocks = Math.floor(12_000 / blockTokens);
const longestThoughtMs = 60_000;
// Agents join in mid-conversation, one by one, and nothing counts until all have.
export const warmUpMs = 240_000;

/** The even lines are for tuning, and the odd ones for reports. */
export function readConversations(path: string, part: string) {
  const lines = readFileSync(path, "utf8").trim().split("\n");
  return lines.filter((_, at) => at % 2 === Number(part === "report")).map((line) => JSON.parse(line));
}

function turnsOf({ requests }, session: string, newBlock: () => number): Turn[] {
  const turns: Turn[] = [];
  for (const [thought, tokens, answerTokens, parent, shared] of requests) {
    const kept = turns[parent]?.blocks.slice(0, Math.floor(shared / blockTokens)) ?? [];
    const blocks = Array.from(
      { length: Math.ceil(tokens / blockTokens) },
      (_, at) => kept[at] ?? (at < commonBlocks ? at + 1 : newBlock()),
    );
    const thoughtMs = Math.min(longestThoughtMs, 1000 * thought);
    turns.push({ ...inWholeIds({ tokens, blocks }), session, thoughtMs, answerTokens: answerTokens || 1 });
  }
  return turns;
}

export interface AgentsOptions {
  readonly agents: number;
  readonly seed: number;
  /** How long requests that count are sent for. */
  readonly spanMs: number;
  readonly timeline: Timeline;
  /** Calls back with nothing if the request failed. */
  send(turn: Turn, onEnd: (timed: Timed | undefined) => void): void;
}

/** Calls back once the last request has ended. Times in the summary are in seconds. */
export function runAgents(
  conversations,
  { agents, seed, spanMs, timeline, send }: AgentsOptions,
  onDone,
): void {
  const countFrom = timeline.now() + warmUpMs;
  const waits: number[] = [];
  const total = { failed: 0, decodeMs: 0, answerTokens: 0, sent: 0 };
  let [blocks, sessions, working] = [commonBlocks, 0, agents];
  const finish = () =>
    onDone({
      requests: waits.length,
      sent: total.sent,
      failed: total.failed,
      mean: waits.reduce((sum, wait) => sum + wait, 0) / waits.length,
      p50: percentile(waits, 0.5),
      p90: percentile(waits, 0.9),
      p99: percentile(waits, 0.99),
      tokenMs: total.decodeMs / total.answerTokens,
    });

  for (let agent = 0; agent < agents; agent++) {
    // Each agent draws for itself, so every router gets the same conversations.
    const random = seededRandom(crc32(`${seed} ${agent}`));
    const draw = () => turnsOf(random.pick(conversations), `session-${++sessions}`, () => ++blocks);
    let turns = draw();
    turns = turns.slice(turns.indexOf(random.pick(turns)));
    const next = (dueAt: number) => {
      if (dueAt > countFrom + spanMs) return --working === 0 && finish();
      const turn = turns.shift();
      timeline.at(dueAt, () => {
        total.sent++;
        send(turn, (timed) => {
          if (!timed) total.failed++;
          else if (dueAt >= countFrom) {
            waits.push((timed.firstTokenAt - dueAt) / 1000);
            total.decodeMs += timed.endAt - timed.firstTokenAt;
            total.answerTokens += turn.answerTokens - 1;
          }
          if (turns.length === 0) turns = draw();
          next(timeline.now() + turns[0].thoughtMs);
        });
      });
    };
    next(timeline.now() + (0.8 * warmUpMs * agent) / agents);
  }
}
