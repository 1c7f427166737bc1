// Draws a healthy fleet, a burst that overloads it, and something that befalls an engine meanwhile.

import { hash } from "node:crypto";
import { variants } from "../../test/support/variants.ts";
import { seededRandom } from "../support/random.ts";
import { chatOf } from "./rig.ts";

const mostRequests = 240;

export type Scenario = ReturnType<typeof drawScenario>;

export function drawScenario(seed: number) {
  // Neighbouring seeds would start the generator with nearly the same numbers.
  const { pick, below, fraction } = seededRandom(hash("sha256", String(seed), "buffer").readUInt32LE());
  const variant = variants[seed % variants.length];
  const [prefills, decodes, slots] = [pick([1, 1, 2, 3]), pick([1, 1, 2, 3]), pick([2, 4, 8, 16])];
  const overload = pick([2, 4, 10, 10]);
  const count = Math.min(mostRequests, overload * decodes * slots);
  const [promptTokens, answerTokens] = [pick([200, 1000, 4000]), pick([8, 24])];

  // One resource takes this long to get through the burst, and the others a quarter of that.
  const drainSeconds = fraction() < 0.06 ? 150 : pick([8, 15, 30]);
  const bottleneck = pick(["slots", "KV", "prefill", "wire"]);
  const secondsOf = (...resources) => drainSeconds / (resources.includes(bottleneck) ? 1 : 4);
  const width = bottleneck === "KV" ? slots / 2 : slots;
  const shared = {
    hidesMetrics: fraction() < 0.25,
    isHybrid: fraction() < 0.2,
    version: pick(["0.30.0", "0.32.0"]),
  };
  const prefill = {
    ...shared,
    role: "prefill",
    slots: 64,
    prefillTokensPerSecond: (count * promptTokens) / prefills / secondsOf("prefill"),
  };
  const decode = {
    ...shared,
    role: "decode",
    slots,
    kvTokens: bottleneck === "KV" ? width * promptTokens : undefined,
    transferTokensPerSecond: Math.max(500, (count * promptTokens) / decodes / secondsOf("wire")),
    pace: { tokenMs: (1000 * secondsOf("slots", "KV") * decodes * width) / count / answerTokens },
  };
  // P2P NCCL has left vLLM by these releases.
  if (variant.connector === "p2p-nccl") prefill.version = decode.version = "0.13.0";

  const [streamShare, leavingShare, spreadMs] = [pick([0, 0.5, 1]), pick([0, 0.1, 0.5]), pick([0, 0, 4000])];
  const requests = Array.from({ length: count }, (_, turn) => {
    const around = (mean: number) => Math.ceil(mean * (0.5 + fraction()));
    return {
      body: chatOf(`Request ${turn}`, around(promptTokens), around(answerTokens), fraction() < streamShare),
      atMs: below(spreadMs),
      leaveAfterMs: fraction() < leavingShare ? below(500 * drainSeconds) : undefined,
    };
  });
  const upset = {
    kind: pick(["none", "stall", "pause", "restart", "failed check"]),
    engine: below(prefills + decodes),
    atMs: 1000 + below(3000),
    forMs: pick([3000, 7000]),
  };
  const engines = [...Array(prefills).fill(prefill), ...Array(decodes).fill(decode)];
  const summary =
    `${variant.label}, ${prefills}P+${decodes}D, ${count} requests, ${drainSeconds} s of ${bottleneck}, ` +
    `${upset.kind}${upset.kind === "none" ? "" : ` of ${engines[upset.engine].role}`}` +
    `${shared.hidesMetrics ? ", no metrics" : ""}${shared.isHybrid ? ", hybrid" : ""}`;
  return { variant, engines, requests, upset, summary, limitMs: 1000 * (6 * drainSeconds + 200) };
}
