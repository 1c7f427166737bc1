// Reads settings from a YAML or JSON file.

import { isUtf8 } from "node:buffer";
import { dirname, resolve } from "node:path";
import { type Document, isMap, isNode, isScalar, isSeq, LineCounter, parseDocument } from "yaml";
import { isParams } from "../connectors/params/parse.ts";
import { entriesFromWords, wordsOf } from "./engines.ts";
import { engineListKeys } from "./flags.ts";
import { ConfigError, dotted, type Layer, type Path, readNamedFile } from "./layer.ts";
import { secretKeys } from "./settings.ts";

export function readConfigFile(path: string): Layer {
  const bytes = readNamedFile("--config", path);
  if (!isUtf8(bytes) || bytes.includes(0))
    throw new ConfigError(`${path} is not UTF-8 text. Save it as UTF-8.`);
  const lineCounter = new LineCounter();
  const at = (offset: number) => `${path}, line ${lineCounter.linePos(offset).line}`;
  // Without `prettyErrors` a message quotes no line of the file, which may hold a key.
  const options = { lineCounter, merge: true, prettyErrors: false, logLevel: "error" } as const;
  // Text pasted from a web page has no-break spaces, which YAML takes for letters.
  const text = new TextDecoder().decode(bytes).replaceAll("\u00a0", " ");
  const document = parseDocument(text.replace(/\r\n?/g, "\n"), options);
  const [error] = document.errors;
  if (error) {
    const fix = 'Write one "key: value" per line, indented with spaces, with no code fence around them.';
    throw new ConfigError(`${at(error.pos[0])}: this is not valid YAML or JSON (${error.message}). ${fix}`);
  }

  const folder = dirname(path);
  const values = normaliseMap(toValues(document, path), folder);
  if (Array.isArray(values.pools))
    values.pools = values.pools.map((pool) => (isParams(pool) ? normaliseMap(pool, folder) : pool));
  return { values, locate: (steps) => `${at(offsetOf(document, steps))}: ${dotted(steps)}` };
}

function toValues(document: Document, path: string) {
  let content: unknown;
  try {
    content = document.toJS() ?? {};
  } catch (error) {
    throw new ConfigError(`${path}: ${(error as Error).message}. Put a value that starts with * in quotes.`);
  }
  if (isParams(content)) return content;
  throw new ConfigError(
    `${path}, line 1: the file is not a map of settings. Write lines such as "connector: nixl".`,
  );
}

/** A key with nothing after it is unset, except where that would silently turn authentication off. */
function givenEntries(map: object): [string, unknown][] {
  return Object.entries(map).filter(([key, value]) => value !== null || secretKeys.includes(key));
}

const normaliseMap = (map: object, folder: string) =>
  Object.fromEntries(givenEntries(map).map(([key, value]) => [key, normalise(key, value, folder)]));

function normalise(key: string, value: unknown, folder: string): unknown {
  if (
    /^(tls_cert|tls_key|engine_ca|kubernetes_ca|kubernetes_token_file)$/.test(key) &&
    typeof value === "string"
  )
    return resolve(folder, value);
  if (!engineListKeys.includes(key)) return value;
  return [value].flat().map((entry) => {
    if (typeof entry !== "string") return isParams(entry) ? Object.fromEntries(givenEntries(entry)) : entry;
    const [only, ...others] = entriesFromWords(wordsOf(entry));
    return only && others.length === 0 ? only : { url: entry };
  });
}

/** Where the deepest part of a path that the file has begins. */
function offsetOf(document: Document, path: Path): number {
  let node: unknown = document.contents;
  let offset = 0;
  for (const step of path) {
    if (isSeq(node)) {
      node = node.items[Number(step)];
      if (isNode(node)) offset = node.range?.[0] ?? offset;
    } else if (isMap(node) && typeof step === "string") {
      const pair = node.items.find(({ key }) => isScalar(key) && String(key.value) === step);
      if (isScalar(pair?.key)) offset = pair.key.range?.[0] ?? offset;
      node = pair?.value;
    }
  }
  return offset;
}
