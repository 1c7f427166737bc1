// What changes between an engine's answer and the caller's.

import type { BodyIndex } from "../api/body-index.ts";
import type { Dialect } from "../api/dialect.ts";
import type { Generation } from "../api/generation.ts";
import { hasRoutedExperts, indexOf, promptOutputEdits } from "../api/prompt-outputs.ts";
import { type EngineError, editsForCaller, promptTokensIn, type ReplyReader } from "../api/replies.ts";
import type { Connector } from "../connectors/connector.ts";
import type { Prefilled } from "./prefilled.ts";

/** The attempt that an answer's KV came from. */
export interface Origin {
  /** Empty while the prefill's reply is still on its way. Unset for a check, which sees replies as they are. */
  readonly prefillForCaller: Partial<Pick<Prefilled, "reply" | "promptOutputs">> | undefined;
  /** Sees the parameters of a decode engine's reply. */
  noteDecodeParams(json: Buffer): void;
  /** The engines counted different prompts, so the answer is wrong. */
  notePromptLengths(prefill: number, decode: number): EngineError;
}

const edited = (reply: BodyIndex, edits: Record<string, unknown>) =>
  Object.keys(edits).length > 0 ? reply.edit(edits) : [reply.bytes];

export function plainReader(dialect: Dialect): ReplyReader {
  return { dialect, edit: (reply) => edited(reply, editsForCaller(reply, dialect)) };
}

export function readerFor(
  { cutShort, limitsOwnPrefill }: Connector,
  { api: { dialect }, stops, needsInputLogprobs, batch }: Generation,
  origin?: Origin,
): ReplyReader {
  // The same word is a sound stop_reason when it is one of the caller's own stops.
  const marker = cutShort && !stops?.includes(cutShort.stopReason) ? cutShort : undefined;
  // The events of a batch may each count one prompt, or all.
  const isOnePrompt = (batch?.size ?? 1) === 1;
  return {
    dialect,
    editsEveryEvent: needsInputLogprobs,
    edit(reply, position) {
      if (marker && stoppedBy(reply, marker.stopReason)) {
        return { status: undefined, type: "cut_short", message: marker.message };
      }
      const params = reply.raw("kv_transfer_params");
      if (params) origin?.noteDecodeParams(params);
      const prefill = origin?.prefillForCaller;
      if (!origin || !prefill) return edited(reply, editsForCaller(reply, dialect));

      const prefilled = isOnePrompt && prefill.reply?.promptTokens;
      const decoded = prefilled && promptTokensIn(reply, dialect);
      if (decoded && decoded !== prefilled) return origin.notePromptLengths(prefilled, decoded);
      // An engine that limits its own prefill also passes its cache hits on by itself.
      const edits = editsForCaller(reply, dialect, limitsOwnPrefill ? undefined : (prefill.reply ?? {}));
      if (needsInputLogprobs || hasRoutedExperts(reply)) {
        const outputs = prefill.promptOutputs?.get(position ?? indexOf(reply)) ?? [];
        Object.assign(edits, promptOutputEdits(reply, outputs));
      }
      return edited(reply, edits);
    },
  };
}

function stoppedBy({ bytes }: BodyIndex, reason: string): boolean {
  if (!bytes.includes(`"${reason}"`)) return false;
  return new RegExp(`"stop_(reason|sequence)"\\s*:\\s*"${reason}"`).test(bytes.toString("latin1"));
}
