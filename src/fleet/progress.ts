// What shows that a rank's engine core is running, and how far it has got with this proxy's legs.
// An engine's /health says nothing of that: it passes while the core is paused or frozen.

/** A leg that asks a rank to generate, from its sending to its first output. */
export interface PendingLeg {
  readonly sentAt: number;
  readonly isStreamed: boolean;
  /** Whether it is a caller's whole answer, which shows nothing for as long as it takes. */
  readonly hidesAnswer: boolean;
  /** A ping is the proxy's own, and so no reason for another. */
  readonly isPing: boolean;
  /** Whether it has the default priority, and so keeps its place in the engine's queue. */
  readonly keepsOrder: boolean;
  /** The size of the prompt that an engine must compute before this leg shows anything. */
  readonly bytesToCompute: number;
  /** The size of its request, which stands for that of its KV. */
  readonly bytes: number;
  /** Whether the engine downloads something for it first, while later legs pass. */
  readonly fetchesMedia: boolean;
  /** False once it has output, or has ended. */
  readonly isPending: boolean;
  /** Set when the engine's own counts show that its core has the leg. */
  isCounted: boolean;
  /** Set when they suggest that it is generating. */
  isRunning: boolean;
  /** Set when they show that even if legs reached the core late, or out of order. */
  hasReadKv: boolean;
}

/** One reading of a rank's load. */
export interface Census {
  /** The tokens that it has generated so far. */
  readonly tokens: number | undefined;
  readonly running: number | undefined;
  readonly waiting: number | undefined;
  /** Those of the waiting that wait for the rank itself, and not for a peer. */
  readonly queued: number | undefined;
  readonly kvUsage: number | undefined;
}

/** `paused`: stalled, and known to hold its requests for later. */
export type Activity = "working" | "stalled" | "paused";

// Silence is a reason to move a leg only after this long, and after what the waiting legs could explain.
const patienceMs = 5000;
// About 2,500 tokens a second, which is slow for a prefill.
const computeMsPerByte = 0.1;
// A rank that is full of answers that are not streamed is as silent as a frozen one.
const unseenAnswersMs = 25_000;
/** A leg is taken to have reached its engine's core after this long. */
export const arrivalMs = 1000;

export class Progress {
  activity: Activity = "working";
  /** How long it has had work since its last sign of progress. */
  silentMs = 0;
  /** Set while its silence is longer than any load explains. */
  isStuck = false;
  /** The core has run a step at this time or later. */
  steppedAt = Number.NEGATIVE_INFINITY;
  /** When the latest leg that the engine has taken in was sent. */
  acceptedThrough = Number.NEGATIVE_INFINITY;
  /** When the latest leg that kept its place and got output was sent. */
  passedThrough = Number.NEGATIVE_INFINITY;
  /** When the leg that last got its first output was sent, and when it got that. */
  readonly lastPass = { sentAt: Number.NEGATIVE_INFINITY, at: Number.NEGATIVE_INFINITY };
  /** The start of the latest reading in which the engine ran requests and none waited. */
  drainedAt = Number.NEGATIVE_INFINITY;
  /** Set to have the next reading mark the legs that are running. */
  needsRollCall = false;
  /** A ping sent after this time would show how far the engine has got with a leg that needs to know. */
  pingWantedAfter = Number.NEGATIVE_INFINITY;
  /** The length of the hold on the KV of the latest leg that has waited long. */
  holdMs = Number.POSITIVE_INFINITY;
  /** The key of the latest leg, for engines whose key only callers have. */
  authorization: string | undefined;

  /** The counts of this process's legs. */
  sent = 0;
  ended = 0;

  #waiting: PendingLeg[] = [];
  #openWork = 0;
  #census: (Census & { readonly at: number }) | undefined;

  get hasWork(): boolean {
    return this.#openWork > 0;
  }

  /** Engines render prompts side by side, so legs that are sent this close together may queue in any order. */
  get reorderMs(): number {
    return Math.max(arrivalMs, this.holdMs / 12);
  }

  hasLegBefore(time: number): boolean {
    return this.#waiting.some(({ sentAt, isPending, isPing }) => isPending && !isPing && sentAt < time);
  }

  /** The size of the legs that were sent by this time and may still lack their KV. */
  bytesWaitingThrough(time: number): number {
    const mayLackKv = ({ sentAt, isPending, isRunning }: PendingLeg) =>
      isPending && !isRunning && sentAt <= time;
    return this.#waiting.reduce((sum, leg) => sum + (mayLackKv(leg) ? leg.bytes : 0), 0);
  }

  add(leg: PendingLeg): void {
    this.#waiting.push(leg);
    this.sent++;
    if (!leg.isPing) this.#openWork++;
  }

  noteAccepted({ sentAt }: PendingLeg): void {
    this.acceptedThrough = Math.max(this.acceptedThrough, sentAt);
  }

  noteFirstOutput(leg: PendingLeg, at: number): void {
    this.lastPass.sentAt = leg.sentAt;
    this.lastPass.at = at;
    this.noteAccepted(leg);
    if (leg.keepsOrder) this.passedThrough = Math.max(this.passedThrough, leg.sentAt);
  }

  noteStep(at: number): void {
    if (at > this.steppedAt) this.steppedAt = at;
    this.silentMs = 0;
    this.isStuck = false;
  }

  remove(leg: PendingLeg): void {
    this.ended++;
    if (!leg.isPing) this.#openWork--;
    if (this.sent === this.ended) this.#waiting.length = 0;
  }

  /** Lets time pass. `saysPaused` is the engine's own word, which no load can explain away. */
  advance(ms: number, saysPaused: boolean): void {
    if (this.hasWork) this.silentMs += ms;
    if (this.#waiting.length > 0) this.#waiting = this.#waiting.filter(({ isPending }) => isPending);
    this.isStuck =
      this.silentMs > patienceMs && (saysPaused || this.silentMs > patienceMs + this.#explainedMs());
  }

  /** Call this as a reading starts, and what it gives with the result. */
  startCensus(at: number): (census: Census | undefined) => void {
    const [ended, acceptedThrough] = [this.ended, this.acceptedThrough];
    return (census) => {
      const before = this.#census;
      this.#census = census && { ...census, at };
      if (!before || !census) return;
      if (census.running && census.waiting === 0 && this.activity === "working") this.drainedAt = at;
      // Gauges are as old as the core's last step, so they count only once a counter has moved.
      if (Number(census.tokens) > Number(before.tokens)) {
        this.noteStep(before.at);
        const hasOldLeg = at - (this.#waiting[0]?.sentAt ?? at) > this.holdMs / 6;
        if (hasOldLeg || this.needsRollCall)
          this.#locate(census, before.at, this.sent - ended, acceptedThrough);
        this.needsRollCall = false;
      } else if (census.running && census.kvUsage !== before.kvUsage) {
        // A long prefill moves no counter until it ends, but takes more blocks with each chunk.
        this.noteStep(Number.NEGATIVE_INFINITY);
      }
    };
  }

  /** The legs that wait in the engine are the latest that it has, so all before those are running. */
  #locate({ running, waiting }: Census, countedAt: number, legs: number, acceptedThrough: number): void {
    if (running === undefined || waiting === undefined) return;
    const hasAll = running + waiting === legs;
    const pending = this.#waiting.filter(({ isPending }) => isPending);
    for (const leg of hasAll ? pending : []) leg.isCounted = true;
    const isInOrder = (leg: PendingLeg) =>
      leg.keepsOrder && (hasAll || leg.sentAt <= acceptedThrough) && !leg.fetchesMedia;
    const ahead = hasAll && waiting === 0 ? pending : pending.filter(isInOrder);
    for (const leg of ahead.slice(0, Math.max(0, ahead.length - waiting))) leg.isRunning = true;
    // Later legs may be missing from the counts, which would make the queue seem to start further back.
    const settled = ahead.filter(({ sentAt }) => sentAt < countedAt - this.reorderMs);
    const queueFrom = settled[Math.max(0, settled.length - waiting)]?.sentAt ?? countedAt;
    for (const leg of settled) leg.hasReadKv ||= leg.sentAt < queueFrom - this.reorderMs;
  }

  #explainedMs(): number {
    const mayBeGenerating = this.#census?.tokens === undefined && this.#census?.running !== 0;
    return this.#waiting.reduce((longest, { bytesToCompute, hidesAnswer }) => {
      const answerMs = mayBeGenerating && hidesAnswer ? unseenAnswersMs : 0;
      return Math.max(longest, bytesToCompute * computeMsPerByte + answerMs);
    }, 0);
  }
}
