// Keeps a caller's stream going on other engines when its own fails, stalls or is drained.

import { type Chunk, chunksIn, doneEvent } from "../../api/chunks.ts";
import { asksForIds, continuationOf, limitOf, whyNoContinuation } from "../../api/continuation.ts";
import { isTrue } from "../../api/fields.ts";
import type { GenerationSpec } from "../../api/generation.ts";
import { type ChoicesLayout, samplingOf } from "../../api/sampling.ts";
import { Fault } from "../../faults/fault.ts";
import { Body } from "../../request/body.ts";
import type { Request } from "../../request/request.ts";
import type { Failure } from "../failure.ts";
import { Generation, type Hints } from "../generation.ts";
import type { Plan, Upstream } from "../plan.ts";
import { detokenizer } from "./detokenize.ts";
import { Journal } from "./journal.ts";
import { type Detokenize, findSeam, type Seam, type SeamRules, whyMisjoined } from "./seam.ts";
import { Segment } from "./segment.ts";
import { SegmentSink } from "./segment-sink.ts";
import { isTelling, ownEvent, promptIdsIn, type StreamFacts, splice, usageEvent } from "./splice.ts";

const noRoom = "the proxy had no room to keep its prompt (--max-resume-bytes)";
// A token takes at least one byte of the body, and its id at most this many in the event that reports the prompt.
const mostBytesPerId = 8;
// A stream that was between two safe points is looked at again after this long.
const moveAgainMs = 200;

export async function streamResumably(
  request: Request,
  plan: Plan,
  upstreams: readonly Upstream[],
  hints: Hints,
) {
  const { journalBudget, maxReplyBytes } = request.services;
  const { index } = request.body as Body;
  const { length } = index.bytes;
  const obstacle =
    (!upstreams.some(givesIds) && "its engines give no token ids") ||
    whyNoContinuation(index, plan.spec as GenerationSpec) ||
    ((!journalBudget.hasRoom(length) || length * mostBytesPerId > maxReplyBytes) && noRoom);
  if (!obstacle) return new ResumableStream(request, plan, upstreams, hints).run();
  return new Generation(request, plan, upstreams, hints)
    .run()
    .then((failure) => (failure && request.isCommitted ? notResumed(request, failure, obstacle) : failure));
}

const givesIds = ({ pool }: Upstream) => pool.connector.server.givesTokenIds;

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

/** Why a stream has no continuation. `mayPass` means that a later token could do. */
interface Obstacle {
  readonly reason: string;
  readonly mayPass?: boolean;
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
        const obstacle = await this.#continue(true);
        if (obstacle) return notResumed(request, ending, obstacle.reason);
        metrics.resumes.inc({ result: "resumed" });
        if (this.#hasOwnEnding) return undefined;
      }
    } finally {
      this.#segment.request.cancel();
      this.#journal.release();
    }
  }

  /** The engine keeps its stream until another is seen to carry on, so a move that fails costs only a pause. */
  async #move(): Promise<void> {
    const { clock, metrics } = this.#request.services;
    const old = this.#segment;
    old.sink.hold();
    const obstacle = await this.#continue(false);
    if (obstacle) {
      this.#mayMoveAt = obstacle.mayPass ? clock.now() + moveAgainMs : Number.POSITIVE_INFINITY;
      old.sink.release();
    } else {
      old.request.cancel();
      metrics.resumes.inc({ result: "moved" });
    }
  }

  async #continue(hasFailed: boolean): Promise<Obstacle | undefined> {
    const [request, journal, layout] = [this.#request, this.#journal, this.#layout];
    const { generation } = this.#segment;
    if (journal.isLost) return { reason: noRoom };
    const body = journal.readBody();
    const promptJson =
      layout.idsAt === "token_ids" ? body.raw("token_ids")?.toString() : journal.readPromptIds();
    if (!promptJson || (journal.channel && journal.ids.length === 0))
      return { reason: "its engine gave no token ids" };
    const promptIds: number[] = JSON.parse(promptJson);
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
      if (!hasFailed) return { reason: "it is about to end" };
      const hasUsage = body.object("stream_options")?.value("include_usage") === true;
      request.sink.end(
        journal.record(event) + (hasUsage ? usageEvent(facts, journal.ids.length) : "") + doneEvent,
      );
      this.#hasOwnEnding = true;
      return undefined;
    };
    if (journal.isFinished) return end("");
    if (journal.hasToolCall) return { reason: "part of a tool call had been sent" };
    if (hasFailed && !generation.allowsResume()) return { reason: "it has failed on too many engines" };

    const stops = this.#spec.stops ?? [];
    const sampling = samplingOf(body, layout);
    const showsStop = isTrue(sampling.value("include_stop_str_in_output"));
    const rules: SeamRules = {
      promptIds,
      stops,
      heldBack: showsStop ? 0 : Math.max(0, ...stops.map((stop) => [...stop].length - 1)),
      showsTokens: asksForIds(body, layout) || isTrue(body.value("logprobs")),
    };
    const upstreams = generation.upstreams.filter(givesIds);
    const detokenize = detokenizer(request, upstreams, generation.answerer);
    const seam = await findSeam(journal, rules, detokenize);
    if (typeof seam === "string") return { reason: seam, mayPass: true };
    const { made, unsent } = seam;
    if (made >= (limitOf(body, layout) ?? Number.POSITIVE_INFINITY))
      return end(ownEvent(facts, journal.channel, unsent, "length"));

    const ids = Buffer.from(JSON.stringify(promptIds.concat(journal.ids.slice(0, made))));
    const index = continuationOf(body, layout, ids, made);
    const spec = { ...this.#spec, ...this.#spec.api.read(index), tokenIds: { prompt: ids } };
    const sink = new SegmentSink(request.sink, journal);
    sink.hold();
    const next = new Segment(request, sink, Body.from(index), (child) =>
      generation.continuedBy(child, spec, upstreams),
    );
    // A stream that ends by itself meanwhile needs no move.
    if (!hasFailed)
      this.#segment.result.then(
        (failure) => failure || this.#segment === next || next.request.cancel(),
        () => {},
      );
    const reason = await this.#whyUnsound(next, seam, ids, detokenize);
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

  /** Waits for the first thing that a continuation would tell the caller, and checks it. */
  async #whyUnsound(
    next: Segment,
    seam: Seam,
    ids: Buffer,
    detokenize: Detokenize,
  ): Promise<string | undefined> {
    const opening: Chunk[] = [];
    const { promise: opened, resolve } = Promise.withResolvers<"opened">();
    next.sink.onHeld = (events) => {
      for (const chunk of chunksIn(events)) {
        opening.push(chunk);
        if (seam.before && !isTelling(chunk)) continue;
        next.sink.onHeld = undefined;
        resolve("opened");
        return false;
      }
      return true;
    };
    const first = await Promise.race([opened, next.result]);
    if (first !== "opened")
      return `its continuation failed too: ${first?.summary.replace(/\.$/, "") ?? "it gave no token"}`;
    // An engine that ignores the ids, as vLLM does beside an image, starts the answer again.
    const reported = Buffer.concat(
      next.sink.promptIds ?? [Buffer.from(JSON.stringify(promptIdsIn(opening[0]) ?? null))],
    );
    next.sink.promptIds = undefined;
    if (this.#layout.idsAt !== "token_ids" && !reported.equals(ids))
      return "the next engine did not take the prompt as token ids";
    const stream = { channel: this.#journal.channel, stops: this.#spec.stops ?? [] };
    return whyMisjoined(seam, opening, stream, detokenize);
  }
}
