// Finds what agents change between turns and an engine never renders, which must not spoil a prefix's match.

export type Span = [start: number, end: number];

// Claude Code opens its system prompt with this line, and changes it for each request.
const billingLine = /(?<=")x-anthropic-billing-header(?:[^"\\]|\\[^n])*/;
const billingReach = 512;

// An underscore is rare enough to be searched for quickly. The quote would be escaped inside a string.
const markTail = Buffer.from('_control"');
const mark = /,\s*"cache_control"\s*:\s*(?:\{[^{}]*\}|null)|"cache_control"\s*:\s*(?:\{[^{}]*\}|null)\s*,\s*/;
const markReach = { before: 48, after: 160 };
// Anthropic allows four. A body with many more gains nothing from the search.
const mostMarks = 64;

function spanOf(pattern: RegExp, json: Buffer, from: number, to: number): Span | undefined {
  const found = pattern.exec(json.toString("latin1", from, to));
  return found ? [from + found.index, from + found.index + found[0].length] : undefined;
}

/** The spans of a prompt's JSON to leave out, in order: the billing line, and `cache_control` marks, which move. */
export function findIgnored(json: Buffer, dropsBillingLine: boolean): Span[] {
  const billing = dropsBillingLine ? spanOf(billingLine, json, 0, billingReach) : undefined;
  const spans = billing ? [billing] : [];
  let at = 0;
  for (let tries = 0; tries < mostMarks; tries++) {
    const passed = spans.at(-1)?.[1] ?? 0;
    at = json.indexOf(markTail, Math.max(at + 1, passed));
    if (at < 0) break;
    const span = spanOf(mark, json, Math.max(passed, at - markReach.before), at + markReach.after);
    if (span) spans.push(span);
  }
  return spans;
}
