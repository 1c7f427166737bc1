import { percentile } from "../support/report.ts";
import type { Timeline } from "./prefill-model.ts";

/** Simulated milliseconds, `speed` to each real one. It notes how late its timers fire. */
export class ScaledClock implements Timeline {
  readonly #speed: number;
  #lags: number[] = [];

  constructor(speed: number) {
    this.#speed = speed;
  }

  now(): number {
    return performance.now() * this.#speed;
  }

  at(time: number, act: () => void): void {
    const fire = () => {
      const lag = this.now() - time;
      if (lag < 0) return void setTimeout(fire, -lag / this.#speed);
      this.#lags.push(lag);
      act();
    };
    setTimeout(fire, Math.max(0, time - this.now()) / this.#speed);
  }

  /** In simulated seconds. */
  get lag() {
    const mean = this.#lags.reduce((sum, lag) => sum + lag, 0) / this.#lags.length;
    return { mean: mean / 1000, p99: percentile(this.#lags, 0.99) / 1000 };
  }
}
