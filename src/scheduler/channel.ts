// Messages between two processes, sent in batches, with a pulse that shows when the other has gone.

import type { Clock } from "../clock.ts";

/** A tuple whose first item says what it is. */
export type Message = readonly [kind: string, ...rest: unknown[]];

/** How often `tick` is called. */
export const tickMs = 100;
const ticksPerPulse = 2;
const lazyMs = 20;

export class Channel<Out extends Message = Message> {
  /** Counted in ticks, not seconds, so that a pause of this process's own is not taken for the other's. */
  silentTicks = 0;
  readonly #clock: Clock;
  readonly #write: (batch: Out[]) => void;
  readonly #listeners = new Map<string, (message: never) => void>();
  #batch: Out[] = [];
  #due: "now" | "soon" | undefined;
  #isTimerSet = false;
  #idleTicks = 0;

  constructor(clock: Clock, write: (batch: Out[]) => void) {
    this.#clock = clock;
    this.#write = write;
  }

  /** A message that is not urgent may wait a moment for others. Their order is kept. */
  send(message: Out, isUrgent = true): void {
    this.#batch.push(message);
    if (isUrgent && this.#due !== "now") {
      this.#due = "now";
      setImmediate(this.flush);
    } else if (!this.#due) {
      this.#due = "soon";
      if (!this.#isTimerSet) this.#clock.after(lazyMs, this.#flushLate);
      this.#isTimerSet = true;
    }
  }

  readonly flush = (): void => {
    this.#due = undefined;
    if (this.#batch.length > 0) this.#writeBatch();
  };

  /** Handles each kind of message that has a member here. */
  on<In extends Message>(
    handlers: { [Kind in In[0]]?: (message: Extract<In, readonly [Kind, ...unknown[]]>) => void },
  ) {
    for (const [kind, handler] of Object.entries(handlers)) this.#listeners.set(kind, handler as () => void);
  }

  /** A kind that nothing handles is skipped, since the other may be a later release. */
  receive(batch: readonly Message[]): void {
    this.silentTicks = 0;
    for (const message of batch) this.#listeners.get(message[0])?.(message as never);
  }

  tick(): void {
    this.silentTicks++;
    if (++this.#idleTicks >= ticksPerPulse) this.#writeBatch();
  }

  readonly #flushLate = (): void => {
    this.#isTimerSet = false;
    this.flush();
  };

  #writeBatch(): void {
    const batch = this.#batch;
    this.#batch = [];
    this.#idleTicks = 0;
    this.#write(batch);
  }
}
