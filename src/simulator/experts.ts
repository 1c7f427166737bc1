// The experts that each token went to, as `routed_experts` gives them: one row a token, here of four bytes.

import type { Job } from "./job.ts";

const rowBytes = 4;

/** The true rows for a prompt and an answer of this length. The last token is never run. */
export function expertRows({ kv, tokens }: Job["prompt"], length: number): Buffer {
  return Buffer.from(
    Array.from(
      { length: rowBytes * Math.max(0, tokens + length - 1) },
      (_, at) => 1 + ((kv.charCodeAt(at % kv.length) + at) % 64),
    ),
  );
}

/** An engine that received the KV never ran the prompt, and gives zeros for it. */
export function routedExperts({ api, body, prompt }: Job, length: number, isRemote: boolean): string {
  const rows = expertRows(prompt, length);
  if (isRemote) rows.fill(0, 0, Math.min(rows.length, rowBytes * prompt.tokens));
  return (api === "sglang" || body.return_routed_experts ? rows : asNumpyFile(rows)).toString("base64");
}

export function asNumpyFile(rows: Buffer): Buffer {
  const header = `{'descr': '|u1', 'fortran_order': False, 'shape': (${rows.length / rowBytes}, 2, 2), }`;
  return Buffer.concat([Buffer.from(`\x93NUMPY\x01\x00\x76\x00${header.padEnd(117)}\n`, "latin1"), rows]);
}
