// Keeps the first errors that no fragment knows, found by their form: a level, a traceback or a crash.

import { gradeOf, namesTransfer } from "./grade.ts";
import type { Quote } from "./startup.ts";
import { type Heading, isTracebackLine, Traceback } from "./traceback.ts";

/** One error's lines, in the log's order. */
export type Quotes = readonly [Quote, ...Quote[]];

const crash =
  /(?:Scheduler|WorkerProc) hit an exception|EngineCore encountered a fatal error|(?:EngineCore|WorkerProc) failed to start|died unexpectedly|[Ww]atchdog timeout \(|Fatal Python error: |\(most recent call first\)|Segfault encountered|Caught signal 11|Assertion `.{0,300}' failed|==== backtrace \(tid|terminate called /;
// Most lines have none of these, and need no closer look.
const anySign = new RegExp(
  `${crash.source}|File .?"|Traceback|rror|ERROR|xception|[Ff]ail|FATAL|CRITICAL|critical|[EF]\\d{4}|imed out`,
);
const native = /UCX +ERROR|\.cpp:\d+\]/;
// An engine warns with a traceback about each optional import that fails.
const harmless = /\b(?:WARNING|DEBUG)\b/;

// Other processes write between a traceback's lines.
const longestGap = 30;
const longestMessage = 16 * 1024;

export class FirstErrors {
  transfer: Quotes | undefined;
  /** A transfer failure that its writer does not call an error. */
  transferWarning: Quotes | undefined;
  /** Not kept if its traceback ends in a transfer error, which says more. */
  crash: Quotes | undefined;
  /** An error that names no part of a transfer. */
  other: Quotes | undefined;

  #traceback: Traceback | undefined;
  #previous: Heading | undefined;
  #hasCrashed = false;
  #awaitsCrashTraceback = false;
  /** Messages since a traceback's last frame, or since the crash. */
  #gap = 0;

  get isInTransferCode(): boolean {
    return this.#traceback?.isInTransferCode ?? false;
  }

  /** Takes every message. One that `isRecognised` has a finding of its own. */
  read(line: number, message: string, isRecognised: boolean): void {
    if (++this.#gap === longestGap) this.end();
    if (!this.#traceback && !anySign.test(message)) return;
    const quote = { line, text: message.slice(0, longestMessage).trim() };
    const { text } = quote;
    if (!this.#hasCrashed && crash.test(text)) {
      this.#hasCrashed = this.#awaitsCrashTraceback = true;
      this.#gap = 0;
      this.crash = [quote];
    }
    if (isTracebackLine(text)) {
      if (harmless.test(text)) return;
      this.#traceback ??= new Traceback(this.#previous?.quote.line === line - 1 ? this.#previous : undefined);
      this.#gap = 0;
    }
    if (this.#traceback && !native.test(text)) {
      this.#traceback.read(quote, isRecognised);
      if (this.#traceback.thrown) this.end();
    } else if (!isRecognised && !this.transfer) {
      const grade = gradeOf(text);
      if (grade) this[grade] ??= [quote];
    }
    this.#previous = { quote, isRecognised };
  }

  /** Closes the traceback, which an excerpt may cut short of its exception. */
  end(): void {
    const traceback = this.#traceback;
    const isCrash = this.#awaitsCrashTraceback;
    this.#traceback = undefined;
    this.#awaitsCrashTraceback = false;
    const [first, ...rest] = traceback?.quotes ?? [];
    if (!traceback || !first) return;
    const { heading, thrown, isRecognised } = traceback;
    const quotes: Quotes = [first, ...rest];
    const isTransfer = traceback.isInTransferCode || namesTransfer(thrown?.text ?? "");
    if (isCrash && this.crash)
      this.crash = isTransfer || isRecognised ? undefined : [...this.crash, ...quotes];
    // A message that introduces a traceback is one error with it.
    for (const grade of ["transfer", "other"] as const) {
      if (heading && heading.quote === this[grade]?.at(-1)) {
        this[grade] = isRecognised ? undefined : [heading.quote, ...quotes];
      }
    }
    const addsNothing = isRecognised || (heading?.isRecognised && !thrown);
    if (!addsNothing) this[isTransfer ? "transfer" : "other"] ??= quotes;
  }
}
