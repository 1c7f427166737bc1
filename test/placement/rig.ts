// The real placer over modelled engines, on a virtual clock.

import { pino } from "pino";
import { PrefillModel, standardEngine } from "../../bench/ttft/prefill-model.ts";
import { asText } from "../../bench/ttft/prompts.ts";
import { parseEngineAddress } from "../../src/address.ts";
import { BodyIndex } from "../../src/api/body-index.ts";
import { Prompt } from "../../src/api/prompt-blocks.ts";
import { messages } from "../../src/api/routes/messages.ts";
import { apiOf } from "../../src/api/routes/registry.ts";
import { systemClock } from "../../src/clock.ts";
import { Engine } from "../../src/fleet/engine.ts";
import { Links } from "../../src/fleet/links.ts";
import { LocalPlacer } from "../../src/placement/local-placer.ts";
import { VirtualClock } from "../support/virtual-clock.ts";

const networkMs = 2;
const logger = pino({ level: "silent" });

export const gone = { kind: "gone", reason: "it refuses connections" };

export function promptIn(json) {
  const body = new BodyIndex(Buffer.from(JSON.stringify(json)));
  return new Prompt(body, (json.system && json.messages ? messages : apiOf(body)).promptKeys, true);
}

export function workOf(request, fields = {}) {
  const { size, blocks } = promptIn({ prompt: asText(request) });
  return { prompt: { size, blocks }, priority: 0, answerTokens: 1, isStreamed: true, ...fields };
}

export function engineOf(
  role,
  index,
  { url = `http://${role}-${index}.invalid:8000`, clock = systemClock, ...settings } = {},
) {
  const address = parseEngineAddress(url);
  const engine = new Engine(
    { name: `${role}-${index}`, role, address, settings },
    { clock, logger, connectTimeoutMs: 1000 },
  );
  engine.health.checkEnded(undefined);
  return engine;
}

/** The demand of a caller that names this prefill engine. */
export const only = (engine) => ({ named: [engine.ranks[0].id] });

export function placerOf(clock, engines, options = {}) {
  const defaults = {
    policy: "lowest_ttft",
    queueTimeoutMs: 600_000,
    kvHoldMs: 30_000,
    localPrefillTokens: 0,
    transfersOnlyMisses: true,
    maxDetachedLegs: 1,
  };
  const rankOf = (id) => engines.flatMap(({ ranks }) => ranks).find((rank) => rank.id === id);
  // Tests change their engines by hand.
  const fleetChanges = () =>
    engines.reduce((sum, { health, ranks }) => sum + 1000 + health.restartEpoch + ranks.length, 0);
  return new LocalPlacer({
    ...defaults,
    clock,
    engines,
    fleetChanges,
    links: new Links(false),
    rankOf,
    ...options,
  });
}

/** One replica's view of a fleet. `prefills` are plain engines where there are no `decodes`. */
export function replicaOf(clock, { prefills = 2, decodes = 1, ...options } = {}) {
  const ofRole = (role, length) => Array.from({ length }, (_, index) => engineOf(role, index, { clock }));
  const roles = {
    prefills: ofRole(decodes > 0 ? "prefill" : "plain", prefills),
    decodes: ofRole("decode", decodes),
  };
  const engines = [...roles.prefills, ...roles.decodes];
  return { ...roles, engines, placer: placerOf(clock, engines, options) };
}

/** Calls back with the ticket's result, at once if it has one. */
export function whenSettled(ticket, onSettled) {
  if (ticket.isSettled) onSettled(ticket.result);
  else ticket.onSettled = onSettled;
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
  function send(request, { demand = {}, replica = 0, answerMs = 0, ...fields } = {}) {
    const { placer, prefills, decodes } = views[replica];
    const sent = { ...request, at: clock.now() };
    // Through a copy, as a demand from another process would come.
    sent.ticket = placer.place(
      structuredClone({
        want: decodes.length > 0 ? "pair" : "plain",
        work: workOf(request, fields),
        ...demand,
      }),
    );
    whenSettled(sent.ticket, (lease) => {
      const id = lease?.prefill ?? lease?.decode;
      Object.assign(sent, {
        queuedMs: clock.now() - sent.at,
        engine: prefills.findIndex(({ ranks }) => ranks[0].id === id),
      });
      const finish = (cachedTokens) => {
        Object.assign(sent, { cachedTokens, ttftMs: clock.now() - sent.at });
        if (lease.prefill) lease.prefillDone({ promptTokens: request.tokens, cachedTokens });
        if (fields.isStreamed !== false) lease.firstToken();
        clock.after(answerMs, () => lease.end());
      };
      if (lease) clock.after(networkMs, () => running[sent.engine].submit(request, finish));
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

  /** Lets the placer see each engine alone, and then with a queue. */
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
