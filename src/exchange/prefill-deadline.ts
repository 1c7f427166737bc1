// How long a prefill leg or a slice may take.

import type { Request } from "../request/request.ts";
import type { Deadline } from "./leg-timer.ts";

const missed = "did not finish the prefill";
const fix = "If the prompt is long or the engine busy, raise --prefill-timeout.";

export function prefillDeadline({ services: { deadlines } }: Request): Deadline {
  return { ms: deadlines.prefill, isFirm: deadlines.isFirm.prefill, missed, fix };
}
