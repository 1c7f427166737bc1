// npm run bench:choice -- TRACE
// The scheduler's whole time for each prefill, from its arrival through its wait to its end, with
// the prompts hashed beforehand and the queue kept full.

import { promptIn, replicaOf, whenSettled } from "../../test/placement/rig.ts";
import { VirtualClock } from "../../test/support/virtual-clock.ts";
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
  const work = {
    prompt: { size: prompt.size, blocks: prompt.blocks },
    isStreamed: true,
    priority: 0,
    answerTokens: 1,
  };
  return { ...request, work };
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
  const { placer, prefills: engines } = replicaOf(timedClock, { prefills });
  const models = new Map(
    engines.map((engine) => [engine.ranks[0].id, new PrefillModel(standardEngine, clock)]),
  );

  let sent = 0;
  const times: number[] = [];
  let queued = 0;
  function send(request) {
    queued++;
    whenSettled(
      timed(() => placer.place({ want: "pair", model: "demo", work: request.work })),
      (lease) => {
        queued--;
        const finish = (cachedTokens) =>
          timed(() => {
            lease.prefillDone({ promptTokens: request.tokens, cachedTokens });
            lease.end();
          });
        clock.after(0, () => models.get(lease.prefill).submit(request, finish));
      },
    );
  }
  for (; sent < requests.length; clock.run(5)) {
    if (queued >= waiting) continue;
    send(requests[sent++]);
    if (sent % slice > 0) continue;
    if (queued > 0.95 * waiting) times.push((1000 * spentMs) / slice);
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
