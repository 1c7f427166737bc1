// One engine prefills and decodes, and no KV moves.

import type { GenerationSpec } from "../../api/generation.ts";
import { legEdits } from "../../connectors/server.ts";
import type { Body } from "../../request/body.ts";
import { answerReader, sendAnswer } from "../answer.ts";
import type { Attempt } from "../attempt.ts";
import type { Failure } from "../failure.ts";

export function alone(attempt: Attempt, spec: GenerationSpec): Promise<Failure | undefined> {
  const { pool, decode, id, body } = attempt;
  const leg = {
    kind: "answer",
    params: undefined,
    requestId: id,
    holder: pool.addressOf(decode.engine),
    tokenIds: spec.tokenIds,
  } as const;
  const work = spec.isBackground ? undefined : "prefill and decode";
  const edits = legEdits(pool.connector.server, spec.api, (body as Body).index, leg);
  return sendAnswer(attempt, { path: spec.api.path, reader: answerReader(pool, spec), work }, edits).result;
}
