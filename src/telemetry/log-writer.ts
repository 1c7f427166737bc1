// Writes log lines to standard output without ever holding up requests. What cannot be written is dropped and counted.

import { write, writeSync } from "node:fs";

const stdout = 1;
// Past this backlog lines are dropped, so that a stuck reader cannot exhaust memory.
const maxBacklog = 4 * 1024 * 1024;
// Each write wakes a thread, so a busy proxy writes many lines at once.
const batchLength = 64 * 1024;
const retryMs = 5;
const newline = 0x0a;

export class LogWriter {
  dropped = 0;
  /** Called after a write succeeds, with the number of lines dropped since the last call. */
  onRecovery: ((dropped: number) => void) | undefined;
  /** `writing` lasts for as long as a terminal or a disk blocks. `waiting` is for a full pipe. */
  state: "idle" | "writing" | "waiting" = "idle";
  readonly #delayMs: number;
  #backlog = "";
  #timer: NodeJS.Timeout | undefined;
  #reported = 0;
  #isMidLine = false;

  /** Lines are gathered for `delayMs`, so that one write takes many. */
  constructor(delayMs: number) {
    this.#delayMs = delayMs;
    process.on("exit", () => this.#writeLastLines());
  }

  write(line: string): void {
    if (this.#backlog.length > maxBacklog) this.dropped++;
    else this.#backlog += line;
    if (this.#backlog.length >= batchLength || this.#delayMs === 0) this.flush();
    else this.#timer ??= setTimeout(() => this.flush(), this.#delayMs).unref();
  }

  flush(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    if (this.state !== "idle" || this.#backlog === "") return;
    // A line that a full disk cut short must not spoil the next one.
    const bytes = Buffer.from(this.#isMidLine ? `\n${this.#backlog}` : this.#backlog);
    this.#backlog = "";
    this.#send(bytes, Number(this.#isMidLine));
  }

  /** `extraEnds` counts the line ends in `bytes` that end no line of their own. */
  #send(bytes: Buffer, extraEnds = 0): void {
    this.state = "writing";
    write(stdout, bytes, (error, written) => {
      if (error?.code === "EAGAIN") {
        this.state = "waiting";
        setTimeout(() => this.#send(bytes, extraEnds), retryMs);
        return;
      }
      if (error) this.dropped += bytes.toString("latin1").split("\n").length - 1 - extraEnds;
      else this.#isMidLine = bytes[written - 1] !== newline;
      if (!error && written < bytes.length) return this.#send(bytes.subarray(written));
      this.state = "idle";
      if (!error) this.#reportDrops();
      if (this.#timer === undefined) this.flush();
    });
  }

  #reportDrops(): void {
    const unreported = this.dropped - this.#reported;
    if (unreported === 0 || this.#backlog.length > maxBacklog) return;
    this.#reported = this.dropped;
    this.onRecovery?.(unreported);
  }

  #writeLastLines(): void {
    try {
      if (this.state === "idle" && this.#backlog !== "") writeSync(stdout, this.#backlog);
    } catch {
      // Nowhere is left to say so.
    }
  }
}
