// Each measure drives one proxy, checks every reply, and gives its figures by name.

import { setTimeout as sleep } from "node:timers/promises";
import { interpret, open } from "../../test/support/client.ts";
import { type Sample, samplesOf } from "../support/bodies.ts";
import { askChecked, drive } from "../support/load.ts";
import { percentile } from "../support/report.ts";

export async function requestCost({ proxy, entrant, seconds, seed }, workload: string) {
  const samples = samplesOf(workload, seed).map(entrant.adapt ?? ((sample) => sample));
  const send = (turn: number) => askChecked(proxy.url, samples[turn % samples.length]);
  const callers = samples[0].body.length > 2 ** 22 ? 2 : 16;
  await drive(send, { callers, seconds: seconds / 2 });
  const cpuBefore = proxy.cpuMs();
  const { length } = await drive(send, { callers, seconds });
  return { cpu: (1000 * (proxy.cpuMs() - cpuBefore)) / length, rate: length / seconds };
}

/** At half the rate that was reached. The two ways take turns, so that drift in the engines touches both alike. */
export async function addedLatency(
  { proxy, entrant, deployment, seconds, seed },
  workload: string,
  rate: number,
) {
  const samples = samplesOf(workload, seed);
  const [proxied, direct] = [[], []];
  const callers = 2;
  async function send(turn: number) {
    const [sample, startedAt] = [samples[(turn >> 1) % samples.length], performance.now()];
    await (turn % 2 ? askChecked(proxy.url, sample) : entrant.direct(deployment, sample));
    (turn % 2 ? proxied : direct).push(performance.now() - startedAt);
  }
  await drive(send, { callers, seconds: 2 * seconds, periodMs: (2000 * callers) / rate });
  const added = (share: number) => percentile(proxied, share) - percentile(direct, share);
  return { p50: added(0.5), p99: added(0.99) };
}

/** Opens a stream, and gives the wait for its checked end. */
async function follow(url: string, { body, expected }: Sample, onChunk: (text: string) => void) {
  const { statusCode, headers, body: stream } = await open(url, body);
  let raw = "";
  const read = async () => {
    for await (const chunk of stream) {
      const text = chunk.toString("latin1");
      raw += text;
      onChunk(text);
    }
    const { isComplete, text } = interpret(statusCode, headers, Buffer.from(raw, "latin1").toString());
    if (!isComplete || text !== expected)
      throw new Error(`A wrong stream, with status ${statusCode}: ${raw.slice(-300)}`);
  };
  return { ended: read() };
}

const tokensPerSecond = 5000;
const openingsPerSecond = 400;

/** Counts only while every stream is open, so that opening them is left out. */
export async function tokenCost({ proxy, decodes, seconds, seed }, streams: number) {
  const tokenMs = (1000 * streams) / tokensPerSecond;
  const [sample] = samplesOf(
    "1 KB chat",
    seed,
    Math.ceil((1000 * (seconds + 2 + streams / openingsPerSecond)) / tokenMs),
  );
  await Promise.all(decodes.map((engine) => engine.setPace({ tokenMs })));
  const idleMiB = proxy.residentMiB();
  let [opened, tokens] = [0, 0];
  const ends = [];
  const count = (text: string) => (tokens += text.split("data:").length - 1);
  async function opener() {
    while (opened++ < streams) ends.push((await follow(proxy.url, sample, count)).ended);
  }
  await Promise.all(Array.from({ length: 8 }, opener));
  await sleep(500);
  const [cpuBefore, tokensBefore] = [proxy.cpuMs(), tokens];
  await Promise.race([sleep(1000 * seconds), Promise.any(ends)]);
  const cpu = (1000 * (proxy.cpuMs() - cpuBefore)) / (tokens - tokensBefore);
  const kilobytes = ((proxy.residentMiB() - idleMiB) * 2 ** 20) / 1000 / streams;
  await Promise.all(ends);
  await Promise.all(decodes.map((engine) => engine.setPace({ tokenMs: 0 })));
  return { cpu, kilobytes };
}
