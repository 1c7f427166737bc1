// Keeps a caller's stream going on other engines when its own fails, stalls or is drained.

import { doneEvent } from "../../api/chunks.ts";
import {
  asksForIds,
  continuationOf,
  limitOf,
  mostBytesPerId,
  whyNoContinuation,
} from "../../api/continuation.ts";
import type { GenerationSpec } from "../../api/generation.ts";
import type { ChoicesLayout } from "../../api/sampling.ts";
import type { TokenIdSupport } from "../../connectors/token-ids.ts";
import { Fault } from "../../faults/fault.ts";
import type { Pool } from "../../pool/pool.ts";
import { Body } from "../../request/body.ts";
import type { Request } from "../../request/request.ts";
import type { Failure } from "../failure.ts";
import { Generation, type Hints } from "../generation.ts";
import type { Plan, Upstream } from "../plan.ts";
import { detokenizer } from "./detokenize.ts";
import { Journal } from "./journal.ts";
import { PromptIds } from "./prompt-ids.ts";
import { findSeam, seamRulesOf, whyMisjoined } from "./seam.ts";
import { Segment } from "./segment.ts";
import { SegmentSink } from "./segment-sink.ts";
import { isTelling, ownEvent, type StreamFacts, splice, usageEvent } from "./splice.ts";

const noRoom = "the proxy had no room to keep its prompt (--max-resume-bytes)";
// The ids of a text take about one and a half times its size. Those that there is no room for are not asked for.
const keptPerByte = 2.5;
// A move is tried again soon if the stream was between two seams, and later if the next engine failed.
const [soonMs, laterMs] = [200, 5000];

export async function streamResumably(
  request: Request,
  plan: Plan,
  upstreams: readonly Upstream[],
  hints: Hints,
) {
  const { journalBudget, maxReplyBytes } = request.services;
  const { index } = request.body as Body;
  const { length } = index.bytes;
  const spec = plan.spec as GenerationSpec;
  const { layout, path } = spec.api;
  const supports = upstreams.map(supportOf).filter(({ apis }) => apis.includes(spec.api));
  const obstacle =
    !layout || supports.length === 0
      ? `its engines give no token ids on ${path}`
      : whyNoContinuation(index, spec, layout, obstaclesOf(supports)) ||
        ((!journalBudget.hasRoom(length * keptPerByte) || length * mostBytesPerId > maxReplyBytes) && noRoom);
  if (!obstacle) return new ResumableStream(request, plan, upstreams, hints).run();
  return new Generation(request, plan, upstreams, hints)
    .run()
    .then((failure) => (failure && request.isCommitted ? notResumed(request, failure, obstacle) : failure));
}

const supportOf = ({ pool }: { readonly pool: Pool }) => pool.connector.server.tokenIds;

const obstaclesOf = (supports: readonly TokenIdSupport[]) =>
  supports.length === 1
    ? (supports[0] as TokenIdSupport).obstacles
    : supports.flatMap(({ obstacles }) => obstacles);

const isEnginesFault = ({ kind, isWrong }: Failure) =>
  !isWrong && (kind === "broken" || kind === "lost" || kind === "timeout");

function notResumed(request: Request, failure: Failure, reason: string): Failure {
  const { fault } = failure;
  if (!fault || !isEnginesFault(failure) || request.stopped) return failure;
  request.log.note({ not_resumed: reason });
  request.services.metrics.resumes.inc({ result: "not_resumed" });
  const message = `${fault.message.replace(/\.?$/, ".")} The stream was not resumed, because ${reason}.`;
  return { ...failure, fault: new Fault(fault.code, message) };
}

/** Why a stream has no continuation. */
interface Obstacle {
  readonly reason: string;
  /** Absent where it will not pass. */
  readonly passesInMs?: number;
  /** Set where a continuation's own engine failed, so that another could do. */
  readonly failed?: Generation;
}

class ResumableStream {
  readonly #request: Request;
  readonly #spec: GenerationSpec;
  readonly #layout: ChoicesLayout;
  readonly #journal: Journal;
  #segment: Segment;
  #facts: StreamFacts | undefined;
  #mayMoveAt = 0;
  /** Set where only the last events were lost, and the proxy has written them. */
  #hasOwnEnding = false;

  constructor(request: Request, plan: Plan, upstreams: readonly Upstream[], hints: Hints) {
    const body = request.body as Body;
    const spec = { ...(plan.spec as GenerationSpec), tokenIds: {} };
    this.#request = request;
    this.#spec = spec;
    this.#layout = spec.api.layout as ChoicesLayout;
    // A completion's continuation needs only the ids of its prompt.
    const kept = body.index.edit(this.#layout.idsAt === "prompt" ? { prompt: undefined } : {});
    this.#journal = new Journal(request.services.journalBudget, kept, asksForIds(body.index, this.#layout));
    const generate = (child: Request) => new Generation(child, { ...plan, spec }, upstreams, hints);
    this.#segment = new Segment(
      request,
      new SegmentSink(request.sink, this.#journal),
      body.share(),
      generate,
    );
    request.dropBody();
  }

  async run(): Promise<Failure | undefined> {
    const request = this.#request;
    const { clock, metrics } = request.services;
    const mayMove = () => clock.now() >= this.#mayMoveAt && this.#segment.generation.hasOtherEngine;
    try {
      for (;;) {
        const ending = await this.#segment.next(mayMove);
        if (ending === "move") {
          await this.#move();
          continue;
        }
        if (!ending || !this.#journal.hasStarted || !isEnginesFault(ending) || request.stopped) return ending;
        let obstacle = await this.#continue(this.#segment.generation, "resume");
        while (obstacle?.failed) obstacle = await this.#continue(obstacle.failed, "resume");
        if (obstacle) return notResumed(request, ending, obstacle.reason);
        metrics.resumes.inc({ result: "resumed" });
        if (this.#hasOwnEnding) return undefined;
      }
    } finally {
      this.#segment.request.cancel();
      request.tokenIds = this.#journal.ids.length;
      this.#journal.release();
    }
  }

  /** The engine keeps its stream until another is seen to carry on, so a move that fails costs only a pause. */
  async #move(): Promise<void> {
    const { clock, metrics } = this.#request.services;
    const old = this.#segment;
    old.sink.hold();
    const obstacle = await this.#continue(old.generation, "move");
    if (obstacle) {
      this.#mayMoveAt = clock.now() + (obstacle.passesInMs ?? Number.POSITIVE_INFINITY);
      old.sink.release();
    } else {
      old.request.cancel();
      metrics.resumes.inc({ result: "moved" });
    }
  }

  async #continue(generation: Generation, aim: "resume" | "move"): Promise<Obstacle | undefined> {
    const [request, journal, layout] = [this.#request, this.#journal, this.#layout];
    if (journal.isLost) return { reason: noRoom };
    const body = journal.readBody();
    const promptJson = layout.idsAt === "token_ids" ? body.raw("token_ids") : journal.readPromptIds();
    if (!promptJson || (journal.channel && journal.ids.length === 0))
      return { reason: "its engine gave no token ids" };
    const promptIds = new PromptIds(promptJson);
    this.#facts ??= {
      envelope: journal.readEnvelope(),
      promptTokens: promptIds.length,
      cacheUsage: generation.cacheUsage,
      isChat: this.#spec.api.isChat === true,
    };
    const facts = this.#facts;
    if ((facts.cacheUsage?.promptTokens ?? facts.promptTokens) !== facts.promptTokens)
      return { reason: "its two engines made different prompts, so its text may be wrong" };
    const end = (event: string) => {
      if (aim === "move") return { reason: "it is about to end" };
      const hasUsage = body.object("stream_options")?.value("include_usage") === true;
      request.sink.end(
        journal.record(event) + (hasUsage ? usageEvent(facts, journal.ids.length) : "") + doneEvent,
      );
      this.#hasOwnEnding = true;
      return undefined;
    };
    if (journal.isFinished) return end("");
    if (journal.hasToolCall) return { reason: "part of a tool call had been sent" };
    if (aim === "resume" && !generation.allowsResume())
      return { reason: "it has failed on too many engines" };

    // The same kind of server must carry on, since each holds text back in its own way.
    const support = supportOf({ pool: generation.pool as Pool });
    const upstreams = generation.upstreams.filter((upstream) => supportOf(upstream) === support);
    const rules = seamRulesOf(body, layout, support, this.#spec.stops);
    const detokenize = detokenizer(request, upstreams, support, generation.answerer);
    const seam = await findSeam(journal, promptIds, rules, detokenize);
    if (typeof seam === "string") return { reason: seam, passesInMs: soonMs };
    const { made, unsent } = seam;
    if (made >= (limitOf(body, layout) ?? Number.POSITIVE_INFINITY))
      return end(ownEvent(facts, journal.channel, unsent, "length"));

    const ids = promptIds.followedBy(journal.ids.slice(0, made));
    const index = continuationOf(body, layout, ids, made);
    const spec = { ...this.#spec, ...this.#spec.api.read(index), tokenIds: { prompt: ids } };
    const sink = new SegmentSink(request.sink, journal);
    sink.hold();
    const next = new Segment(request, sink, Body.from(index), (child) =>
      generation.continuedBy(child, spec, upstreams),
    );
    // A stream that ends by itself meanwhile needs no move.
    if (aim === "move")
      this.#segment.result.then(
        (failure) => failure || this.#segment === next || next.request.cancel(),
        () => {},
      );
    const opening = await next.opening((chunk) => !seam.before || isTelling(chunk));
    if (!Array.isArray(opening)) {
      const reason = `its continuation failed too: ${opening?.summary.replace(/\.$/, "") ?? "it gave no token"}`;
      const failed = opening && isEnginesFault(opening) ? next.generation : undefined;
      return { reason, failed, passesInMs: opening?.kind === "refused" ? undefined : laterMs };
    }
    const reason =
      layout.idsAt === "token_ids" || next.hasReported(ids)
        ? await whyMisjoined(seam, opening, { channel: journal.channel, stops: rules.stops }, detokenize)
        : "the next engine did not take the prompt as token ids";
    if (reason) {
      next.request.cancel();
      return { reason };
    }
    this.#segment = next;
    journal.ids.length = journal.idsAtLastText = made;
    if (unsent) request.sink.events(journal.record(ownEvent(facts, journal.channel, unsent)));
    sink.rewrite = (events) => splice(events, facts, made);
    sink.release();
    request.log.note({ resumed_at_token: made });
    return undefined;
  }
}
