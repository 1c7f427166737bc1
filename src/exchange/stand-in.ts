// Closing a Mooncake decode leg that is not streamed makes its engine fetch the KV once more. That fetch would
// occupy one of the prefill worker's 20 handlers for the whole hold, so it is first given something to find.

import type { Generation } from "../api/generation.ts";
import { HeldBytes } from "../api/held-bytes.ts";
import { completions } from "../api/routes/completions.ts";
import type { Transfer } from "../connectors/connector.ts";
import type { Rank } from "../fleet/engine.ts";
import type { AttemptRecord } from "../telemetry/record.ts";
import type { Call } from "./call.ts";
import type { HeldKv } from "./held-kv.ts";
import { Leg, type LegRequest } from "./leg.ts";

interface Abandoned extends Transfer {
  readonly call: Call;
  readonly prefill: Rank;
  readonly generation: Generation;
  readonly attempt: AttemptRecord;
  readonly kv: HeldKv;
}

/** Prefills one word under a transfer's own id. Resolves to whether its KV is now pinned. */
export async function pinStandIn(transfer: Abandoned): Promise<boolean> {
  const { call, prefill, generation, attempt, kv } = transfer;
  const { services, legHeaders } = call;
  const body = {
    model: generation.model,
    prompt: "Hello",
    max_tokens: 1,
    ignore_eos: true,
    kv_transfer_params: services.connector.prefillParams?.(transfer),
  };
  const request: LegRequest = {
    method: "POST",
    path: completions.path,
    headers: {
      authorization: legHeaders.authorization,
      "x-request-id": `${attempt.engine_request_id}-close`,
      "x-data-parallel-rank": String(prefill.rank),
    },
    body: { pieces: [Buffer.from(JSON.stringify(body))], held: new HeldBytes(services.replyBudget, 0) },
  };
  const deadline = { ms: kv.lease.ms, isFirm: true, missed: "did not finish the prefill", fix: "" };
  return !(await new Leg(services, prefill, request, { deadline }).reply()).kind;
}
