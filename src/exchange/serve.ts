// Serves a planned request: as one generation, or as one for each of its choices.

import { Merger } from "../request/merger.ts";
import { waitInQueue } from "../request/queue.ts";
import type { Request } from "../request/request.ts";
import { isGuard } from "../request/services.ts";
import { type Failure, outcomeOf, stopped } from "./failure.ts";
import { Generation, type Hints } from "./generation.ts";
import type { FanOut, Plan } from "./plan.ts";
import { streamResumably } from "./resume/resumable-stream.ts";

export async function serve(request: Request, plan: Plan): Promise<void> {
  const fanOut = plan.fanOut && (await plan.fanOut());
  const failure = await (fanOut ? answerEach(request, fanOut) : answer(request, plan));
  if (!failure) return;
  // A guard's caller is another router, which must see the engine's errors as they are.
  const { fault, reply } = failure;
  const told = isGuard(request.services) ? (reply ?? fault) : (fault ?? reply);
  request.fail(outcomeOf(failure, told), told);
}

/** Resolves to nothing once the request's sink has the whole answer. */
async function answer(request: Request, plan: Plan, hints: Hints = {}): Promise<Failure | undefined> {
  const { admission } = request.services;
  const upstreams = await plan.upstreams(request);
  request.queuedMs = 0;
  const ticket = admission.enter(request);
  if (!(await waitInQueue(request, ticket, "raise --max-in-flight or --queue-timeout")))
    return stopped(request);
  try {
    return await (plan.spec?.stream
      ? streamResumably(request, plan, upstreams, hints)
      : new Generation(request, plan, upstreams, hints).run());
  } finally {
    admission.leave();
  }
}

/** The first sibling to fail ends the others, and its failure is the request's. */
async function answerEach(request: Request, { prompts, plan }: FanOut): Promise<Failure | undefined> {
  const choices = prompts[0]?.length ?? 1;
  const merger = new Merger(request.sink, choices, request.services.maxReplyBytes);
  const siblings = prompts
    .flat()
    .map((body, index) => request.spawn(merger.sinkFor(index), request.body?.share(body)));
  request.dropBody();
  let failure: Failure | undefined;
  const run = async (sibling: Request, hints: Hints) => {
    let isAnswered = false;
    try {
      const own = sibling.stopped ? stopped(sibling) : await answer(sibling, plan(sibling), hints);
      failure ??= own;
      isAnswered = !own;
    } finally {
      sibling.finish();
      if (!isAnswered) for (const each of siblings) each.cancel();
    }
  };
  const runs = prompts.flatMap((_, position) => {
    const [first, ...rest] = siblings.slice(position * choices, (position + 1) * choices);
    // The rest follow the first to its prefill rank, whose cache then computes the prompt once.
    const { promise: placed, resolve: onPlaced } = Promise.withResolvers<Hints["near"]>();
    const leading = run(first as Request, { onPlaced }).finally(() => onPlaced(undefined));
    return [leading, ...rest.map(async (sibling) => run(sibling, { near: await placed }))];
  });
  const crashed = (await Promise.allSettled(runs)).find(({ status }) => status === "rejected");
  if (crashed?.status === "rejected") throw crashed.reason;
  if (!failure) merger.finish();
  return failure;
}
