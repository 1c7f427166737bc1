// A multipart form. It is sent on under a new boundary and with its parts' headers written afresh, so an engine
// finds exactly the fields that were checked here, however its own parser differs.

import { randomUUID } from "node:crypto";
import { Fault } from "../faults/fault.ts";
import { problem } from "../faults/problem.ts";
import { BodyIndex, type Edits, joinSmall, maxFieldBytes } from "./body-index.ts";

const mostParts = 1000;
const longestHead = 8192;
const parameter = /;\s*([\w*-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^;\s]*))/g;

interface Part {
  readonly name: string;
  readonly head: string;
  readonly content: Buffer;
}

export const isForm = (contentType = ""): boolean => /^multipart\/form-data\s*(;|$)/i.test(contentType);

const malformed = (what: string) =>
  new Fault("invalid_request", `The form ${what}. Send it as multipart/form-data, as curl -F does.`);

function parametersOf(header: string): Map<string, string> {
  const found = header.matchAll(parameter);
  return new Map(found.map(([, key = "", quoted, bare = ""]) => [key.toLowerCase(), quoted ?? bare]));
}

function partIn(bytes: Buffer): Part {
  const headEnd = bytes.subarray(0, longestHead).indexOf("\r\n\r\n");
  const head = bytes.toString("latin1", 0, Math.max(0, headEnd));
  const disposition = parametersOf(/^content-disposition:(.*)/im.exec(head)?.[1] ?? "");
  const name = disposition.get("name");
  if (name === undefined) throw malformed("has a part with no name");
  if (!/^[\w.[\]-]{1,128}$/.test(name)) {
    const fix = "Use up to 128 letters, digits, dots, dashes, underscores and brackets.";
    throw Fault.from("invalid_request", [problem("A form field's name", name, "a plain name", { fix })]);
  }
  const file = (disposition.get("filename") ?? disposition.get("filename*"))?.replace(/[^\w.-]/g, "_");
  const type = /^content-type:\s*([\w.+-]+\/[\w.+-]+)/im.exec(head)?.[1];
  const lines = [
    `Content-Disposition: form-data; name="${name}"${file === undefined ? "" : `; filename="${file}"`}`,
    ...(type ? [`Content-Type: ${type}`] : []),
  ];
  return { name, head: lines.join("\r\n"), content: bytes.subarray(headEnd + 4) };
}

function partsIn(bytes: Buffer, contentType: string): Part[] {
  const boundary = isForm(contentType) ? parametersOf(contentType).get("boundary") : undefined;
  if (!boundary || boundary.length > 70) throw malformed("has no boundary in its Content-Type");
  const delimiter = Buffer.from(`\r\n--${boundary}`, "latin1");
  const parts: Part[] = [];
  // The first delimiter needs no line before it.
  const opensAtOnce = delimiter.subarray(2).equals(bytes.subarray(0, delimiter.length - 2));
  let at = opensAtOnce ? -2 : bytes.indexOf(delimiter);
  while (at !== -1) {
    const start = at + delimiter.length;
    if (bytes.toString("latin1", start, start + 2) === "--") return parts;
    if (parts.length === mostParts) throw malformed(`has over ${mostParts} parts`);
    at = bytes.indexOf(delimiter, start);
    if (at !== -1) parts.push(partIn(bytes.subarray(start, at)));
  }
  throw malformed("ends before its closing boundary");
}

/** It stands where a JSON body's index would. Its fields are strings, and an edit can only remove one. */
export class Form extends BodyIndex {
  readonly #boundary = randomUUID();
  readonly #parts: readonly Part[];

  constructor(bytes: Buffer, contentType = "") {
    super(bytes, []);
    this.#parts = partsIn(bytes, contentType);
  }

  override get contentType(): string {
    return `multipart/form-data; boundary=${this.#boundary}`;
  }

  override has(key: string): boolean {
    return this.#parts.some(({ name }) => name === key);
  }

  override value(key: string): string | undefined {
    return this.#parts.findLast(({ name }) => name === key)?.content.toString("utf8", 0, maxFieldBytes);
  }

  /** An object comes as a field that holds its JSON. */
  override objects(key: string): BodyIndex[] {
    const indexOf = ({ content }: Part) => {
      try {
        if (content.length <= maxFieldBytes) return new BodyIndex(content);
      } catch (error) {
        if (!(error instanceof Fault)) throw error;
      }
      const [got, fix] = [content.toString("utf8", 0, 1024), 'Send one such as {"key": 1}, or leave it out.'];
      throw Fault.from("invalid_request", [problem(key, got, "a short JSON object", { fix })]);
    };
    return this.#parts.filter(({ name, content }) => name === key && content.length > 0).map(indexOf);
  }

  override edit(removals: Edits): Buffer[] {
    const pieces = this.#parts
      .filter(({ name }) => !Object.hasOwn(removals, name))
      .flatMap(({ head, content }) => [
        Buffer.from(`--${this.#boundary}\r\n${head}\r\n\r\n`),
        content,
        Buffer.from("\r\n"),
      ]);
    return joinSmall([...pieces, Buffer.from(`--${this.#boundary}--\r\n`)]);
  }

  override unedited(): Buffer[] {
    return this.edit({});
  }
}
