// The small pieces of text that the sections share.

import { type Child, html } from "./dom.ts";

/** Each tone has a shape of its own, so that nothing rests on colour. */
export const marks = { good: "✓", bad: "✕", wary: "!", unknown: "?", out: "–" };
export type Tone = keyof typeof marks;

export const badge = (tone: Tone, text: string) =>
  html("span", { class: `badge ${tone}` }, html("b", { "aria-hidden": true }, marks[tone]), text);

export const quiet = (...text: Child[]) => html("p", { class: "quiet" }, ...text);

export const counted = (count: number, noun: string) => `${count} ${noun}${count === 1 ? "" : "s"}`;

export function duration(ms: number): string {
  if (ms < 1000) return `${Number(ms.toPrecision(ms < 100 ? 2 : 3))} ms`;
  if (ms < 60_000) return `${Number((ms / 1000).toPrecision(2))} s`;
  return ms < 3_600_000 ? `${Math.round(ms / 60_000)} min` : `${Math.round(ms / 3_600_000)} h`;
}

export const ago = (at: number, now: number) =>
  now - at < 2000 ? "just now" : `${duration(Math.round((now - at) / 1000) * 1000)} ago`;

export const when = (at: number, now: number) => `${new Date(at).toLocaleTimeString()} (${ago(at, now)})`;

export const percent = (share: number) =>
  share > 0 && share < 0.01 ? "under 1 %" : `${Math.round(100 * share)} %`;

export const capitalised = (text: string) => text.replace(/^./, (first) => first.toUpperCase());

/** The catalogue puts commands between backticks. */
export const withCommands = (text: string) =>
  text.split("`").map((part, index) => (index % 2 ? html("code", {}, part) : part));

export const fixLine = (fix: string | undefined) =>
  fix && html("p", {}, html("strong", {}, "Fix: "), ...withCommands(fix));

export function someOf(names: readonly string[]): string {
  const shown = 6;
  return names.slice(0, shown).join(", ") + (names.length > shown ? ` and ${names.length - shown} more` : "");
}
