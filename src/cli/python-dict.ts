// Reads a Python dict, as an engine prints one in its log.

// A log line may have other dicts before that of the parameters.
const dictStarts = [/^\s*(?=\{\s*')/, /kv_transfer_params'?\s*[=:]\s*(?=\{\s*')/, /(?=\{\s*')/];
const token = /\s*('(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|[-+\w.]+|[{}[\](),:])/gy;
const spellings = new Map(Object.entries({ None: "null", True: "true", False: "false", "(": "[", ")": "]" }));

/** The JSON of the dict in this text. Undefined where there is none, or the text is meant as JSON. */
export function jsonOfPythonDict(text: string): Buffer | undefined {
  const start = /^\s*\{\s*"/.test(text) ? undefined : dictStarts.map((each) => each.exec(text)).find(Boolean);
  if (!start) return undefined;
  const parts: string[] = [];
  let depth = 0;
  for (const [, written = ""] of text.slice(start.index + start[0].length).matchAll(token)) {
    const part = spellings.get(written) ?? (/^['"]/.test(written) ? quoted(written) : written);
    if (part === "{" || part === "[") depth++;
    if (part === "}" || part === "]") {
      depth--;
      // A tuple of one, as a single group of block ids is, ends with a comma.
      if (parts.at(-1) === ",") parts.pop();
    }
    parts.push(part);
    if (depth === 0) break;
  }
  return Buffer.from(parts.join(""));
}

function quoted(literal: string): string {
  const escapes: Readonly<Record<string, string>> = { "\\'": "'", '"': '\\"', "\\x": "\\u00" };
  return `"${literal.slice(1, -1).replace(/\\.|"/g, (found) => escapes[found] ?? found)}"`;
}
