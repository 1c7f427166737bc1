// What changes between an engine's answer and the caller's.

import type { BodyIndex } from "../api/body-index.ts";
import type { Dialect } from "../api/dialect.ts";
import type { Generation } from "../api/generation.ts";
import { editsForCaller, type ReplyReader } from "../api/replies.ts";
import { withInputLogprobs } from "../api/routes/sglang.ts";
import type { Connector } from "../connectors/connector.ts";
import type { Prefilled } from "./prefilled.ts";

const edited = (reply: BodyIndex, edits: Record<string, unknown>) =>
  Object.keys(edits).length > 0 ? reply.edit(edits) : [reply.bytes];

export function plainReader(dialect: Dialect): ReplyReader {
  return { dialect, edit: (reply) => edited(reply, editsForCaller(reply, dialect)) };
}

/** `transfer` is there when the KV came from a prefill engine, whose reply may still be on its way. */
export function readerFor(
  { cutShort, limitsOwnPrefill }: Connector,
  { api: { dialect }, stops, needsInputLogprobs }: Generation,
  transfer?: { readonly prefilled: Prefilled | undefined },
): ReplyReader {
  // The same word is a sound stop_reason when it is one of the caller's own stops.
  const marker = cutShort && !stops?.includes(cutShort.stopReason) ? cutShort : undefined;
  return {
    dialect,
    editsEveryEvent: needsInputLogprobs,
    edit(reply, position) {
      if (marker && stoppedBy(reply, marker.stopReason)) {
        return { status: undefined, type: "cut_short", message: marker.message };
      }
      // An engine that limits its own prefill also passes its cache hits on by itself.
      const prefill = transfer && !limitsOwnPrefill ? (transfer.prefilled?.reply ?? {}) : undefined;
      const edits = editsForCaller(reply, dialect, prefill);
      if (needsInputLogprobs) {
        const index = position ?? Number(reply.value("index") ?? 0);
        const merged = withInputLogprobs(reply, transfer?.prefilled?.promptDetails.get(index));
        if (merged) edits.meta_info = merged;
      }
      return edited(reply, edits);
    },
  };
}

function stoppedBy({ bytes }: BodyIndex, reason: string): boolean {
  if (!bytes.includes(`"${reason}"`)) return false;
  return new RegExp(`"stop_(reason|sequence)"\\s*:\\s*"${reason}"`).test(bytes.toString("latin1"));
}
