// One run: fresh engines, one router, and every request of a workload sent at its time.

import { setTimeout as sleep } from "node:timers/promises";
import { Agent } from "undici";
import { ask } from "../../test/support/client.ts";
import type { Deployment } from "../support/proxies.ts";
import { seededRandom } from "../support/random.ts";
import { Engines } from "./engines.ts";
import { routerNamed } from "./routers.ts";
import { ScaledClock } from "./scaled-clock.ts";
import { type Served, summarise } from "./summary.ts";
import type { TracedRequest, Workload } from "./workload.ts";

export interface Front {
  /** Each request goes to one of these at random. */
  serving(): { url: string }[];
  /** Called as the first request is due. */
  onStart?: (() => unknown) | false;
  stop(): Promise<unknown>;
}

export interface ReplayOptions {
  readonly router: string;
  /** Starts what the requests go to. */
  startFront(deployment: Deployment): Promise<Front>;
  readonly terse: boolean;
  /** The clock runs as fast as keeps real requests per second under this. */
  readonly rate: number;
}

const path = "/v1/completions";
// Any faster, and a timer's millisecond would be a large part of a prefill.
const fastestSpeed = 30;
// Some peers queue without bound. A request past this, or unanswered at twice the trace's length, is refused.
const maxInFlight = 3000;

export async function replay({ requests, shapes }: Workload, options: ReplayOptions) {
  const { promptOf, sessionHeader } = routerNamed(options.router);
  const spanMs = requests.at(-1).at;
  const speed = Math.min(fastestSpeed, (options.rate * spanMs) / 1000 / requests.length);
  const clock = new ScaledClock(speed);
  const engines = new Engines();
  const deployment = await engines.start(shapes, clock, options.terse);
  const front = await options.startFront(deployment);
  // A peer serves as soon as it has found one engine of each role.
  await sleep(1500);

  const dispatcher = new Agent({ headersTimeout: 0 });
  const random = seededRandom(1);
  const served: Served[] = [];
  const inFlight = new Set<Promise<unknown>>();
  const failed: { url: string; at: number }[] = [];
  const startAt = clock.now();
  if (front.onStart) front.onStart();
  async function send(request: TracedRequest) {
    const headers = sessionHeader && { [sessionHeader]: request.session };
    const body = { model: "demo", prompt: promptOf(request), max_tokens: 1, stream: true };
    const { url } = random.pick(front.serving());
    const reply = await ask(url, body, { path, headers, dispatcher }).catch(() => undefined);
    if (reply?.isComplete) served.push({ request, firstTokenAt: clock.now() - startAt });
    else failed.push({ url, at: clock.now() - startAt });
  }
  for (const request of requests) {
    if (clock.now() < startAt + request.at) await new Promise((due) => clock.at(startAt + request.at, due));
    if (inFlight.size >= maxInFlight) continue;
    const sending = send(request).finally(() => inFlight.delete(sending));
    inFlight.add(sending);
  }
  await Promise.race([Promise.all(inFlight), sleep(spanMs / speed)]);
  const result = { ...summarise(requests, served, engines.cachedTokens), speed, lag: clock.lag };

  await dispatcher.destroy();
  await front.stop();
  engines.stop();
  return { ...result, served, failed };
}
