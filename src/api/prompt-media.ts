// Finds images, audio and files, whose bytes say nothing about how many tokens they become.

import { isFollowedBy } from "./byte-search.ts";

const quote = 0x22;
const smallestMedia = 8 * 1024;
// `data:image/png;base64,` opens the string itself, and Anthropic's `"type":"base64"` comes just before it.
const markerReach = 96;

/** The spans of the long base64 strings in a JSON value, found by sampling it. */
export function findMedia(json: Buffer): [start: number, end: number][] {
  const spans: [number, number][] = [];
  for (let at = smallestMedia; at < json.length; at += smallestMedia) {
    const start = json.lastIndexOf(quote, at) + 1;
    at = json.indexOf(quote, at);
    if (at < 0) break;
    if (at - start < smallestMedia) continue;
    const around = json.subarray(Math.max(0, start - markerReach), start + markerReach);
    if (around.includes(";base64,") || around.includes('"base64"') || around.includes('"input_audio"'))
      spans.push([start, at]);
  }
  return spans;
}

/** Whether an engine may have to download something for this body. An escaped letter could spell such a key. */
export function mayNameRemoteMedia(body: Buffer): boolean {
  return (
    isFollowedBy(body, 'url"', /^(?!\s*[,\]}]|\s*:\s*(\{|"data:))/) ||
    isFollowedBy(body, "\\u00", /^(75|72|6c)/i)
  );
}

// Keys under which a few bytes stand for many tokens, and escaped letters, which could spell such a key.
const expands =
  /"(\w*(image|audio|video|embeds)\w*|file|features|content_parts|chat_template)"\s*:|\\u00[4-7]/i;

/** Whether the prompt may have more tokens than the body has bytes. */
export const mayExpand = (body: Buffer): boolean => expands.test(body.toString("latin1"));
