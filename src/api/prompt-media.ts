// Finds inline images, audio and files, whose bytes say nothing about how many tokens they become.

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
