// For an API whose replies have no token ids, the decode engine tokenises the prompt while it is being prefilled.

import { BodyIndex } from "../api/body-index.ts";
import { ifReadable } from "../api/replies.ts";
import { withoutOwnedMembers } from "../api/smuggling.ts";
import { atMost } from "../clock.ts";
import type { Engine } from "../fleet/engine.ts";
import type { Leg, WholeResult } from "./leg.ts";
import type { SplitAttempt } from "./split-attempt.ts";

// The route needs vLLM's --enable-scale-out. An engine without it is asked again only after a restart.
const epochsWithoutRoute = new WeakMap<Engine, number>();
// The KV's hold is running meanwhile.
const longestWaitMs = 500;
const comma = 0x2c;

export class RenderedIds {
  readonly #attempt: SplitAttempt;
  readonly #leg: Leg;

  private constructor(attempt: SplitAttempt) {
    const { decode: rank, spec, id, request } = attempt;
    const { engine } = rank;
    const deadline = {
      ms: request.services.deadlines.prefill,
      isFirm: true,
      missed: "did not render",
      fix: "",
    };
    this.#attempt = attempt;
    this.#leg = attempt.sendLeg(
      {
        rank,
        path: `${spec.api.path}/render`,
        id: `${id}-render`,
        pinsRank: false,
        deadline,
        onClose: ({ reply }) =>
          reply?.status === 404 && epochsWithoutRoute.set(engine, engine.health.restartEpoch),
      },
      withoutOwnedMembers,
    );
  }

  /** Nothing where the engine could not render it, or would ignore the ids, as it does beside an image. */
  static request(attempt: SplitAttempt): RenderedIds | undefined {
    const { engine } = attempt.decode;
    const hasRoute = epochsWithoutRoute.get(engine) !== engine.health.restartEpoch;
    return hasRoute && !attempt.body?.index.bytes.includes('"image"') ? new RenderedIds(attempt) : undefined;
  }

  /** Once the prefill has ended. Gives them only if they are as many as it counted, and come soon. */
  async take(): Promise<Buffer | undefined> {
    const { request, prefilled } = this.#attempt;
    const result = await atMost(
      request.services.clock,
      longestWaitMs,
      this.#leg.result as Promise<WholeResult>,
    );
    this.cancel();
    const ids =
      result && !result.kind
        ? ifReadable(() => new BodyIndex(result.reply.body).raw("token_ids"))
        : undefined;
    return ids?.[0] === 0x5b && lengthOf(ids) === prefilled?.reply.promptTokens ? ids : undefined;
  }

  cancel(): void {
    this.#leg.interrupt();
  }
}

function lengthOf(list: Buffer): number {
  let length = 1;
  for (let at = 0; at < list.length; at++) if (list[at] === comma) length++;
  return length;
}
