// Breaks every link to one of two decode engines, and times how long callers are still sent there.

import { setTimeout as sleep } from "node:timers/promises";
import { chatOf, startRig } from "./rig.ts";

const slots = 4;
const [answerTokens, tokenMs] = [10, 300];
const watchMs = 75_000;
// Under load, the sound engine gets more than it can serve.
const gapsMs = { idle: 2000, loaded: (answerTokens * tokenMs) / slots / 1.2 };

export async function timeBrokenLink(variant, traffic: keyof typeof gapsMs) {
  const decode = { role: "decode", slots, pace: { tokenMs } };
  const rig = await startRig(variant, [{ role: "prefill" }, decode, decode]);
  const outcomes = [];
  const send = async (forMs: number, isOver = () => false) => {
    for (const endAt = performance.now() + forMs; performance.now() < endAt && !isOver();) {
      const body = chatOf(`Request ${outcomes.length}`, 1000, answerTokens, outcomes.length % 3 > 0);
      outcomes.push(rig.outcomeOf(body, { limitMs: 2 * watchMs }));
      await sleep(gapsMs[traffic]);
    }
  };
  await send(6000);

  // The clock starts with the first leg that meets the fault.
  const sentAt = [];
  rig.engines[1].onRequest = ({ body }) => {
    if (body?.messages && body.max_tokens === answerTokens) sentAt.push(performance.now());
    return body?.kv_transfer_params || variant.refuses ? { kvLoad: "hang" } : undefined;
  };
  let namedAt: number | undefined;
  await send(watchMs, () => {
    if (rig.proxy.lines.some((line) => line.includes('"state":"broken"'))) namedAt ??= performance.now();
    return performance.now() > namedAt + 5000;
  });
  const failed = (await Promise.all(outcomes)).filter((outcome) => outcome !== "served").length;
  await rig.stop();
  const seconds = (at: number) => Math.round((at - sentAt[0]) / 1000);
  return { avoided: seconds(sentAt.at(-1)), named: namedAt ? seconds(namedAt) : "no", failed };
}
