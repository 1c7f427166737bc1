// One administrative request to many engines: what the proxy does before they get it, and after they answer.

import { atMost, type Clock, sleep } from "../../../clock.ts";
import type { Halt, Meaning } from "../../../fleet/commands.ts";
import type { FleetControl, Pause } from "../../../scheduler/fleet-control.ts";
import { type Answer, type Call, callEngine, refused, type Target } from "./call.ts";

const pollMs = 20;
// Engines go back into service together, or the first would get every request that was held. One that is slower
// than this does not keep the others out.
const gatherMs = 1000;

const overtaken: Answer = {
  ok: false,
  status: null,
  error: "It was resumed while this request waited for its work to end, and was sent nothing.",
};

export interface OperationDeps {
  readonly clock: Clock;
  readonly control: FleetControl;
}

export class Operation {
  /** By the engine's URL. */
  readonly answers = new Map<string, Answer>();
  /** How many processes of the proxy have acted on it. */
  processes = 0;
  readonly #deps: OperationDeps;
  readonly #call: Call;
  readonly #meaning: Meaning;
  readonly #halts: readonly Halt[];
  /** A process that is listed twice is told once. */
  readonly #targets: ReadonlyMap<string, Target>;
  readonly #before: ReadonlyMap<string, Pause | undefined>;

  constructor(deps: OperationDeps, targets: readonly Target[], call: Call, meaning: Meaning) {
    this.#deps = deps;
    this.#call = call;
    this.#meaning = meaning;
    this.#halts = meaning.halts ?? [];
    this.#targets = new Map(targets.map((target) => [target.engine.url, target]));
    this.#before = new Map(this.#targets.keys().map((url) => [url, deps.control.pauseOf(url)]));
  }

  async run(): Promise<void> {
    const all = [...this.#targets.keys()];
    const urls = this.#halts.length > 0 ? await this.#quieten(all) : all;
    for (const url of new Set(all).difference(new Set(urls))) this.answers.set(url, overtaken);
    const answered: string[] = [];
    const calls = Promise.all(
      urls.map(async (url) => {
        this.answers.set(url, await callEngine(this.#targets.get(url) as Target, this.#call));
        answered.push(url);
      }),
    );
    while (this.answers.size < all.length || answered.length > 0) {
      await atMost(this.#deps.clock, gatherMs, calls);
      await this.#actOn(answered.splice(0));
    }
  }

  /** Holds new requests, waits for the open ones, and gives the engines that should then be told to stop. */
  async #quieten(all: readonly string[]): Promise<readonly string[]> {
    const { clock, control } = this.#deps;
    const hold = (url: string) => {
      const { halts = [], hasStopped = false } = control.pauseOf(url) ?? {};
      return control.pause(url, { halts: [...new Set([...halts, ...this.#halts])], hasStopped });
    };
    const isHeld = (url: string) => this.#halts.some((halt) => control.pauseOf(url)?.halts.includes(halt));
    // What is open on an engine that has stopped, or is out, would never end.
    const isRunning = (url: string) =>
      isHeld(url) && !control.pauseOf(url)?.hasStopped && !this.#targets.get(url)?.engine.isOut;
    await control.tell({ pauses: all.map(hold) });
    for (; !this.#call.signal.aborted; await sleep(clock, pollMs)) {
      const open = await control.tell({ counted: all.filter(isRunning) });
      if (open[this.#meaning.cutsAnswers ? "transfers" : "legs"] > 0) continue;
      const held = all.filter(isHeld);
      const stop = (url: string) =>
        control.pause(url, { ...(control.pauseOf(url) as Pause), hasStopped: true });
      await control.tell({ pauses: held.map(stop) });
      if (!this.#call.signal.aborted) return held;
    }
    // Nobody is left to resume them.
    await control.tell({ pauses: all.map((url) => this.#undo(url)) });
    return [];
  }

  async #actOn(urls: readonly string[]): Promise<void> {
    const { control } = this.#deps;
    const { lifts, emptiesCache, changesModels } = this.#meaning;
    const where = (holds: (answer: Answer) => boolean) =>
      urls.filter((url) => holds(this.answers.get(url) as Answer));
    const done = where(({ ok }) => ok);
    // An engine that fails in the middle of a pause stays paused, so only a refusal undoes one.
    const unmoved = where(
      ({ status }) => this.#halts.length > 0 && status !== null && status >= 300 && status < 500,
    );
    // One that has ended will start unpaused.
    const lifted = lifts ? where(({ ok, error }) => ok || error === refused) : [];
    const tally = await control.tell({
      pauses: [
        ...unmoved.map((url) => this.#undo(url)),
        ...lifted.map((url) => this.#without(url, lifts ?? [])),
      ],
      emptied: emptiesCache ? done : [],
      relisted: changesModels ? done : [],
    });
    this.processes = tally.processes;
  }

  #undo(url: string) {
    const added = this.#halts.filter((halt) => !this.#before.get(url)?.halts.includes(halt));
    return this.#without(url, added);
  }

  #without(url: string, lifts: readonly Halt[]) {
    const { control } = this.#deps;
    const pause = control.pauseOf(url);
    const halts = pause?.halts.filter((halt) => !lifts.includes(halt)) ?? [];
    return control.pause(url, pause && { ...pause, halts });
  }
}
