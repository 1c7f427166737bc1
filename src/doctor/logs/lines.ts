// Turns a log of any shape into bounded stretches of the text that the engine wrote.

import { stripVTControlCharacters } from "node:util";

export interface Stretch {
  /** As `grep -n` counts, so a progress bar's carriage returns start no new line. */
  readonly line: number;
  readonly text: string;
  /** Text from here on comes again at the start of the next stretch, with what follows it. */
  readonly repeatsFrom: number;
}

// Room for a container runtime's longest record, 16 KiB, with every byte escaped.
const longestPiece = 128 * 1024;
// More than a fragment and the details that follow it.
const overlap = 2048;

// A colour whose escape byte was dropped or spelled out on the way.
const pastedColour = /(?:\^\[|[\u241b\ufffd]|\\(?:033|x1b|u001b))?\[\d{1,2}(?:;\d{1,3}){0,4}m/g;

const dockerRecord = /^\{"log": ?("(?:[^"\\]|\\.)*")/;
const criPrefix = /^\d{4}-\S{15,40} std(?:out|err) ([FP]) /;

/** Takes off a container runtime's wrapping. A runtime splits a long line into partial records. */
function unwrap(record: string): [text: string, isPartial: boolean] {
  const cri = criPrefix.exec(record);
  if (cri) return [record.slice(cri[0].length), cri[1] === "P"];
  const quoted = dockerRecord.exec(record)?.[1];
  if (!quoted) return [record, false];
  try {
    const text: string = JSON.parse(quoted);
    // Log shippers drop the newline from whole records too, but those are short.
    return [text, text.length > 2 * overlap && !text.endsWith("\n")];
  } catch {
    return [record, false];
  }
}

/** Resolves to the number of lines. */
export async function readStretches(
  chunks: AsyncIterable<string> | Iterable<string>,
  visit: (stretch: Stretch) => void,
): Promise<number> {
  let line = 1;
  let repeated = "";
  function take(piece: string, isCut: boolean): void {
    const [written, isPartial] = unwrap(piece);
    // A log copied from a web page has no-break spaces.
    const joined = repeated + written.replaceAll("\u00a0", " ");
    const text = (joined.includes("\x1b") ? stripVTControlCharacters(joined) : joined).replace(
      pastedColour,
      "",
    );
    const repeatsFrom = isCut || isPartial ? Math.max(0, text.length - overlap) : text.length;
    repeated = text.slice(repeatsFrom);
    visit({ line, text, repeatsFrom });
  }

  let pending = "";
  for await (const chunk of chunks) {
    for (let start = 0; start < chunk.length;) {
      const newline = chunk.indexOf("\n", start);
      const end = newline < 0 ? chunk.length : newline;
      pending += chunk.slice(start, end);
      for (; pending.length > longestPiece; pending = pending.slice(longestPiece)) {
        take(pending.slice(0, longestPiece), true);
      }
      if (newline < 0) break;
      take(pending, false);
      pending = "";
      line += 1;
      start = end + 1;
    }
  }
  if (pending) take(pending, false);
  else line -= 1;
  if (repeated) take("", false);
  return line;
}
