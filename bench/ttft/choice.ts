// npm run bench:choice -- TRACE
// The scheduler's whole time for each prefill, from its arrival through its wait to its end, with
// the prompts hashed beforehand and the queue kept full.

import { anyEngine, promptIn, replicaOf } from "../../test/scheduler/rig.ts";
import { VirtualClock } from "../../test/scheduler/virtual-clock.ts";
import { machine, percentile, printTable, withSpread } from "../support/report.ts";
import { PrefillModel, standardEngine } from "./prefill-model.ts";
import { asText } from "./prompts.ts";
import { readTrace } from "./workload.ts";

const [prefills, waiting, rounds] = [64, 1000, 6];
const bytesPerToken = 4;
// The median over slices of this many requests leaves out the times when another process had the core.
const slice = 20;

const requests = readTrace(process.argv[2], "report").map((request) => {
  const blocks = request.blocks.flatMap((block) => Array(bytesPerToken).fill(block));
  const prompt = promptIn({ prompt: asText({ tokens: bytesPerToken * request.tokens, blocks }) });
  const job = {
    prompt: { size: prompt.size, blocks: prompt.blocks },
    model: "demo",
    priority: 0,
    answerTokens: 1,
  };
  return { ...request, job };
});

function microsecondsPerRequest(): number {
  let spentMs = 0;
  function timed(act) {
    const startedAt = performance.now();
    const result = act();
    spentMs += performance.now() - startedAt;
    return result;
  }
  const clock = new VirtualClock();
  const timedClock = { now: () => clock.now(), after: (ms, act) => clock.after(ms, () => timed(act)) };
  const { scheduler, prefills: engines } = replicaOf(timedClock, { prefills });
  const models = new Map(engines.map((engine) => [engine, new PrefillModel(standardEngine, clock)]));

  let sent = 0;
  const times: number[] = [];
  function send(request) {
    const finish = (cachedTokens) => timed(() => booking.end({ promptTokens: request.tokens, cachedTokens }));
    const onTurn = ({ engine }) => clock.after(0, () => models.get(engine).submit(request, finish));
    const booking = timed(() => scheduler.bookPrefill(request.job, anyEngine, onTurn));
  }
  for (; sent < requests.length; clock.run(5)) {
    if (scheduler.held >= waiting) continue;
    send(requests[sent++]);
    if (sent % slice > 0) continue;
    if (scheduler.held > 0.95 * waiting) times.push((1000 * spentMs) / slice);
    spentMs = 0;
  }
  return percentile(times, 0.5);
}

// The first round is the compiler's.
const [, ...times] = Array.from({ length: rounds }, microsecondsPerRequest);
console.log(`Median (lowest–highest) of ${times.length} rounds on ${machine()}`);
printTable("Scheduler time, in µs per request", [
  { "Prefill engines": prefills, Waiting: waiting, Time: withSpread(times) },
]);
