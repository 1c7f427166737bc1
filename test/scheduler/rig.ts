// The real scheduler over modelled engines, on a virtual clock.

import { PrefillModel, standardEngine } from "../../bench/ttft/prefill-model.ts";
import { asText } from "../../bench/ttft/prompts.ts";
import { parseEngineAddress } from "../../src/address.ts";
import { BodyIndex } from "../../src/api/body-index.ts";
import { Prompt } from "../../src/api/prompt-blocks.ts";
import { Engine } from "../../src/fleet/engine.ts";
import { Scheduler } from "../../src/scheduler/scheduler.ts";
import { VirtualClock } from "./virtual-clock.ts";

const networkMs = 2;
const engineOptions = { connectTimeoutMs: 1000, maxDetachedLegs: 1, logger: { info() {}, warn() {} } };

export const anyEngine = { accepts: () => true };
export const promptIn = (body) => new Prompt(new BodyIndex(Buffer.from(JSON.stringify(body))));

export const jobOf = (request, fields = {}) => ({
  prompt: promptIn({ prompt: asText(request) }),
  model: "demo",
  priority: 0,
  answerTokens: 1,
  ...fields,
});

export function engineOf(role, index, { url = `http://${role}-${index}.invalid:8000`, ...settings } = {}) {
  const address = parseEngineAddress(url);
  const engine = new Engine({ name: `${role}-${index}`, role, address, settings }, engineOptions);
  engine.markUp();
  return engine;
}

/** One replica's view of a fleet. */
export function replicaOf(clock, { prefills = 2, decodes = 1, ...options } = {}) {
  const ofRole = (role, length) => Array.from({ length }, (_, index) => engineOf(role, index));
  const roles = { prefills: ofRole("prefill", prefills), decodes: ofRole("decode", decodes) };
  const engines = [...roles.prefills, ...roles.decodes];
  const defaults = {
    policy: "lowest_ttft",
    queueTimeoutMs: 600_000,
    kvHoldMs: 30_000,
    localPrefillTokens: 0,
  };
  return { ...roles, engines, scheduler: new Scheduler(engines, { ...defaults, clock, ...options }) };
}

export const batching =
  (shape = {}) =>
  (clock) =>
    new PrefillModel({ ...standardEngine, ...shape }, clock);

/** `models` make the prefill engines, each from the clock. */
export function rigOf(models, { replicas = 1, ...options } = {}) {
  const clock = new VirtualClock();
  const running = models.map((make) => make(clock));
  const views = Array.from({ length: replicas }, () =>
    replicaOf(clock, { prefills: models.length, ...options }),
  );
  let nextBlock = 1;

  /** Gives a record that is filled in as the request goes. */
  function send(request, { wishes = anyEngine, replica = 0, ...fields } = {}) {
    const { scheduler, prefills } = views[replica];
    const sent = { ...request, at: clock.now() };
    sent.booking = scheduler.bookPrefill(jobOf(request, fields), wishes, (rank) => {
      Object.assign(sent, { heldMs: clock.now() - sent.at, engine: prefills.indexOf(rank?.engine) });
      const finish = (cachedTokens) => {
        Object.assign(sent, { cachedTokens, ttftMs: clock.now() - sent.at });
        sent.booking.end({ promptTokens: request.tokens, cachedTokens });
      };
      if (rank) clock.after(networkMs, () => running[sent.engine].submit(request, finish));
    });
    return sent;
  }

  /** A prompt that is new after the blocks of `prefix`. */
  function prompt(tokens, prefix = { blocks: [] }) {
    const blocks = Array.from(
      { length: Math.ceil(tokens / 512) },
      (_, at) => prefix.blocks[at] ?? nextBlock++,
    );
    return { tokens, blocks };
  }

  const burst = (count, tokens, fields) => Array.from({ length: count }, () => send(prompt(tokens), fields));

  /** Lets the scheduler see each engine alone, and then with a queue. */
  function warmUp() {
    for (const [each, tokens] of [
      [1, 64],
      [1, 64],
      [1, 8192],
      [6, 8192],
    ]) {
      burst(each * models.length, tokens);
      clock.run();
    }
  }

  return { ...views[0], views, clock, send, prompt, burst, warmUp };
}
