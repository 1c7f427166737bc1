// Request bodies made from a seed, so that a run can use ones that nobody has tuned to.

import { answerTo } from "../../src/simulator/model.ts";
import { chatPath } from "../../test/support/client.ts";
import { type Random, seededRandom } from "./random.ts";

const letters = "eeeetttaaaooiinnsshrrdllcumwfgypbvk";
const word = ({ below, pick }: Random) =>
  Array.from({ length: 2 + below(7) }, () => pick([...letters])).join("");

function fill(bytes: number, piece: () => string): string {
  let text = "";
  for (let size = 0; size < bytes;) {
    const next = piece();
    text += next;
    size += Buffer.byteLength(JSON.stringify(next)) - 2;
  }
  return text;
}

export const prose = (random: Random, bytes: number) =>
  fill(
    bytes,
    () => word(random) + random.pick([...Array(60).fill(" "), ", ", ", ", ", ", ". ", ". ", ".\n\n", ' "']),
  );

const code = (random: Random, bytes: number) =>
  fill(
    bytes,
    () =>
      `${"    ".repeat(random.below(4))}${word(random)} = ${word(random)}(${random.pick([`"${word(random)}\\n"`, word(random)])}, ${random.below(999)})\n`,
  );

const cjk = (random: Random, bytes: number) =>
  fill(bytes, () => (random.below(60) ? String.fromCharCode(0x4e00 + random.below(6000)) : "。\n"));

const asUser = (content: unknown) => ({ messages: [{ role: "user", content }] });

function toolConversation(random: Random) {
  const turns = Array.from({ length: 50 }, (_, turn) => {
    const call = {
      name: word(random),
      arguments: JSON.stringify({ path: word(random), query: prose(random, 120) }),
    };
    return [
      { role: "user", content: prose(random, 400) },
      {
        role: "assistant",
        content: null,
        tool_calls: [{ id: `call_${turn}`, type: "function", function: call }],
      },
      { role: "tool", tool_call_id: `call_${turn}`, content: JSON.stringify({ result: code(random, 1000) }) },
      { role: "assistant", content: prose(random, 650) },
    ];
  });
  return { messages: turns.flat() };
}

function image(random: Random, bytes: number) {
  const pixels = Buffer.from(Uint8Array.from({ length: 0.75 * bytes }, () => random.below(256)));
  const image_url = { url: `data:image/png;base64,${pixels.toString("base64")}` };
  return asUser([
    { type: "text", text: prose(random, 100) },
    { type: "image_url", image_url },
  ]);
}

const KB = 1024;

export const workloads: Record<string, (random: Random) => object> = {
  "1 KB chat": (random) => asUser(prose(random, KB)),
  "128 KB prose": (random) => asUser(prose(random, 128 * KB)),
  "128 KB code": (random) => asUser(code(random, 128 * KB)),
  "128 KB CJK": (random) => asUser(cjk(random, 128 * KB)),
  "128 KB, 200 messages": toolConversation,
  "32,000 token ids": (random) => ({ prompt: Array.from({ length: 32_000 }, () => random.below(128_000)) }),
  "1 MB image": (random) => image(random, KB * KB),
  "20 MB image": (random) => image(random, 20 * KB * KB),
};

export interface Sample {
  readonly path: string;
  readonly body: Buffer;
  readonly expected: string;
}

export function samplesOf(workload: string, seed: number, tokens = 4): Sample[] {
  const random = seededRandom(seed);
  return Array.from({ length: 4 }, () => {
    const request = {
      model: "demo",
      ...workloads[workload](random),
      stream: true,
      max_tokens: tokens,
      ignore_eos: true,
    };
    const path = "prompt" in request ? "/v1/completions" : chatPath;
    return { path, body: Buffer.from(JSON.stringify(request)), expected: answerTo(request, tokens) };
  });
}
