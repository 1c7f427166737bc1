// Gives the decode leg a long prompt's token ids, so that the answer does not wait for a second tokenising.

import type { BodyIndex, Edits } from "../api/body-index.ts";
import { mostBytesPerId, withPromptIds } from "../api/continuation.ts";
import type { GenerationSpec } from "../api/generation.ts";
import { PromptIdsCutter, type PromptIdsTaker } from "../api/prompt-ids-cutter.ts";
import { maxParamsBytes } from "../connectors/params/parse.ts";
import { does } from "../connectors/releases.ts";
import type { Engine } from "../fleet/engine.ts";

// About 16 ms of an engine's time.
const leastBytes = 32 * 1024;
// Each needs the prompt's text at the decode engine.
const needsText = ["echo", "return_prompt_text", "return_token_offsets", "prompt_embeds", "suffix"];

export class ReusedIds implements PromptIdsTaker {
  readonly showsIds = false;
  readonly #spec: GenerationSpec;
  #ids: Buffer | undefined;

  private constructor(spec: GenerationSpec) {
    this.#spec = spec;
  }

  /** Nothing where ids cannot be reused, or would save little. */
  static for(spec: GenerationSpec, body: BodyIndex, decode: Engine, maxReplyBytes: number) {
    const { length } = body.bytes;
    const idsAt = spec.api.layout?.idsAt;
    if (length < leastBytes || length * mostBytesPerId > maxReplyBytes) return undefined;
    const prompt = idsAt === "prompt" ? body.raw("prompt") : undefined;
    const isText = prompt
      ? prompt[0] === 0x22 && prompt.length >= leastBytes
      : spec.api.rendersIds || idsAt === "kv_transfer_params";
    const isSet = (key: string) => body.raw(key) !== undefined && body.raw(key)?.[0] !== 0x66;
    const isReusable = isText && !spec.tokenIds?.prompt && !needsText.some(isSet);
    return isReusable && does("takesPromptIds", decode.version) ? new ReusedIds(spec) : undefined;
  }

  /** Keeps the ids of a prefill's reply, and gives the rest of it. */
  cutFrom(reply: Buffer): Buffer {
    return new PromptIdsCutter(this).cut(reply);
  }

  take([ids]: readonly (Buffer | undefined)[]): void {
    this.#ids = ids;
  }

  /** Adds them to a decode leg's edits, if that engine would answer as it would to the text. */
  addTo(
    edits: Edits,
    params: unknown,
    decode: Engine,
    promptTokens = Number.POSITIVE_INFINITY,
  ): Edits | undefined {
    const { api, tokensNeeded } = this.#spec;
    const ids = this.#ids;
    // Given ids, vLLM shortens an answer that does not fit, where it would refuse the text.
    const fits = promptTokens + tokensNeeded <= (decode.models.contextLength ?? 0);
    // A guard in front of the engine limits the parameters' size.
    const isShort = ids && ids.length + (Buffer.isBuffer(params) ? params.length : 0) < maxParamsBytes - 1024;
    if (!isShort || !fits || !does("takesPromptIds", decode.version)) return undefined;
    return api.layout?.idsAt === "prompt" ? { ...edits, prompt: ids } : withPromptIds(edits, params, ids);
  }
}
