// A seam is the place in an answer where one engine's tokens end and the next one's begin. An engine's own
// detokenizer must show that the text on both sides of it is what the caller got, and gets.

import type { BodyIndex } from "../../api/body-index.ts";
import type { Chunk } from "../../api/chunks.ts";
import { asksForIds } from "../../api/continuation.ts";
import { isTrue } from "../../api/fields.ts";
import { type ChoicesLayout, samplingOf } from "../../api/sampling.ts";
import type { TokenIdSupport } from "../../connectors/token-ids.ts";
import type { Channel, Journal } from "./journal.ts";
import type { PromptIds } from "./prompt-ids.ts";

/** Gives nothing if no engine answers. */
export type Detokenize = (ids: readonly number[]) => Promise<string | undefined>;

export interface SeamRules {
  readonly stops: readonly string[];
  /** How many characters an engine keeps back, in case they begin a stop string. */
  readonly heldBack: number;
  /** Whether the caller sees tokens and not only text, so that none can be taken back. */
  readonly showsTokens: boolean;
}

export interface Seam {
  /** How many tokens of the answer stand. */
  readonly made: number;
  /** The text of those that the caller has yet to get. */
  readonly unsent: string;
  /** The last ids before the seam, and their text. Absent where the answer has no text. */
  readonly before?: { readonly ids: readonly number[]; readonly text: string };
}

const comparedCharacters = 24;
// A character takes at most this many tokens.
const tokensPerCharacter = 4;
const mostHeldBack = 256;
const mostTries = 24;
const cutCharacter = "\uFFFD";
// A special token, or a parser's marker such as </think>.
const markers = /^(?:\s*(?:<[^<>]+>|\[\/?\w+\]))+\s*/;

const noDetokenizer = "no engine answered at /detokenize";

/** Whether a stop string could begin in this text and end after it, where no engine would see it whole. */
const opensStop = (text: string, stops: readonly string[]) =>
  stops.some((stop) => stop.split("").some((_, at) => at > 0 && text.endsWith(stop.slice(0, at))));

export function seamRulesOf(
  body: BodyIndex,
  layout: ChoicesLayout,
  { holdsBack }: TokenIdSupport,
  stops: readonly string[] = [],
): SeamRules {
  const showsStop = isTrue(samplingOf(body, layout).value("include_stop_str_in_output"));
  const longest = stops.reduce((most, stop) => Math.max(most, [...stop].length), 1);
  const showsTokens = asksForIds(body, layout) || isTrue(body.value("logprobs"));
  return { stops, heldBack: showsStop || holdsBack === "ids" ? 0 : longest - 1, showsTokens };
}

/** A string says why there is none. Tokens whose text the caller has not seen may be taken back. */
export async function findSeam(
  journal: Journal,
  promptIds: PromptIds,
  { stops, heldBack, showsTokens }: SeamRules,
  detokenize: Detokenize,
): Promise<Seam | string> {
  if (!journal.isTextual)
    return stops.length > 0
      ? "its stop strings cannot be checked without text"
      : { made: journal.ids.length, unsent: "" };
  if (stops.some((stop) => stop.length > mostHeldBack)) return "a stop string is too long to check";
  const last = showsTokens ? journal.ids.length : journal.idsAtLastText;
  const from = Math.max(0, last - tokensPerCharacter * (comparedCharacters + heldBack) - mostTries);
  // A token's leading space depends on what comes before it.
  const context = from === 0 ? promptIds.last(tokensPerCharacter) : [];
  const window = journal.ids.slice(from, last);
  const tail = [...journal.readTail()].slice(-comparedCharacters).join("");
  let sent: string | undefined;
  for (let made = last; made >= (showsTokens ? last : Math.max(0, last - mostTries)); made--) {
    const ids = [...context, ...window.slice(0, made - from)];
    const text = await detokenize(ids);
    if (text === undefined) return noDetokenizer;
    if (made === 0 && !tail) return { made, unsent: "", before: { ids, text } };
    // Given ids that end inside a character, vLLM streams the whole prompt to the caller.
    if (text.endsWith(cutCharacter)) continue;
    sent ??= heldBack > 0 ? [...text].slice(0, -heldBack).join("") : text;
    if (!tail || !sent.endsWith(tail) || !text.startsWith(sent)) break;
    const unsent = text.slice(sent.length);
    // Only an engine can tell a marker from text.
    if (!/[<[]/.test(unsent) && !opensStop(text, stops)) return { made, unsent, before: { ids, text } };
  }
  return "its text does not end at a token from which an engine could safely go on";
}

/** The channel and text of a chunk that has some. */
export function textIn({ choices: [choice] = [] }: Chunk): [Channel, string] | undefined {
  const { reasoning, reasoning_content, content } = choice?.delta ?? {};
  const texts = Object.entries({ reasoning, reasoning_content, content, text: choice?.text });
  return texts.find(([, text]) => text) as [Channel, string] | undefined;
}

/**
 * Whether a continuation's first chunks show the text of their tokens, and in the right channel. A parser that
 * starts in the wrong state swallows text, trims it, or takes an answer for reasoning.
 */
export async function whyMisjoined(
  { before }: Seam,
  opening: readonly Chunk[],
  { channel, stops }: { channel: Channel | undefined; stops: readonly string[] },
  detokenize: Detokenize,
): Promise<string | undefined> {
  if (!before) return undefined;
  const ids = opening.flatMap(({ choices }) => choices?.[0]?.token_ids ?? []);
  const whole = await detokenize([...before.ids, ...ids]);
  if (whole === undefined) return noDetokenizer;
  const added = whole.slice(before.text.length);
  const afterMarkers = markers.test(added) ? added.replace(markers, "") : undefined;
  const [shownIn, shown = ""] = textIn(opening.at(-1) ?? {}) ?? [];
  const isSameChannel = !channel || shownIn === channel;
  const isSound = shownIn
    ? (isSameChannel && added.startsWith(shown)) ||
      ((isSameChannel || shownIn === "content") && afterMarkers?.startsWith(shown.trimStart()))
    : ids.length <= 1 ||
      afterMarkers !== undefined ||
      added.endsWith(cutCharacter) ||
      stops.some((stop) => added.startsWith(stop));
  return isSound ? undefined : "the next engine's first text did not follow from its tokens";
}
