// Finds the members of a JSON object in its bytes, and edits them without parsing the rest.

import { isUtf8 } from "node:buffer";
import { setImmediate as nextTurn } from "node:timers/promises";
import { Fault } from "../faults/fault.ts";
import { JsonScanner, type Member, maxMembers } from "./json-scanner.ts";

/** New values by key. `undefined` removes a member, and a Buffer is JSON to insert as it is. */
export type Edits = Readonly<Record<string, unknown>>;

export const maxFieldBytes = 256 * 1024;
// An index takes far more memory than its bytes, so only a few are built for one body.
const maxCopies = 4;

// A smaller piece is sent as a copy. That costs less than a write of its own, and a socket says when it has
// finished with a write only from this size, its high-water mark, upwards.
const smallPiece = 64 * 1024;

// About a millisecond's work.
const slice = 512 * 1024;

function scan(bytes: Buffer, sliceBytes: number, name?: string) {
  if (!isUtf8(bytes)) throw new Fault("invalid_json", "The body is not UTF-8. Encode it as UTF-8.");
  const hasByteOrderMark = bytes[0] === 0xef && bytes[1] === 0xbb && bytes[2] === 0xbf;
  return new JsonScanner(bytes, name).members(hasByteOrderMark ? 3 : 0, sliceBytes);
}

const membersOf = (bytes: Buffer, name?: string) => scan(bytes, bytes.length, name).next().value as Member[];

/** A JSON object whose members are located but not parsed. Of duplicates the last counts, as in Python. */
export class BodyIndex {
  static readonly empty = new BodyIndex(Buffer.from("{}"));
  readonly bytes: Buffer;
  readonly members: readonly Member[];
  readonly #byKey = new Map<string, Member>();
  /** Small members that take the place of the body's own. */
  #overlay: BodyIndex | undefined;

  constructor(bytes: Buffer, members: readonly Member[] = membersOf(bytes)) {
    this.bytes = bytes;
    this.members = members;
    for (const member of members) this.#byKey.set(member.key, member);
  }

  /** Indexes a large body a slice at a time, so that other requests are not held up. */
  static async gradually(bytes: Buffer, sliceBytes = slice): Promise<BodyIndex> {
    const scanning = scan(bytes, sliceBytes);
    for (;;) {
      const { done, value } = scanning.next();
      if (done) return new BodyIndex(bytes, value);
      await nextTurn();
    }
  }

  /** The same bytes, read and sent as if they had these values. `member` still locates the body's own. */
  with(values: Edits): BodyIndex {
    const index = new BodyIndex(this.bytes, this.members);
    index.#overlay = new BodyIndex((this.#overlay ?? BodyIndex.empty).edited(values));
    return index;
  }

  get contentType(): string {
    return "application/json";
  }

  has(key: string): boolean {
    return this.#byKey.has(key) || this.#overlay?.has(key) === true;
  }

  /** Undefined when it is absent or null. */
  member(key: string): Member | undefined {
    const member = this.#byKey.get(key);
    return member && this.bytes[member.valueStart] !== 0x6e ? member : undefined;
  }

  /** A member's JSON, or undefined when it is absent or null. */
  raw(key: string): Buffer | undefined {
    if (this.#overlay?.has(key)) return this.#overlay.raw(key);
    const member = this.member(key);
    return member && this.bytes.subarray(member.valueStart, member.end);
  }

  /** Parses a member that should be small. */
  value(key: string): unknown {
    if (this.#overlay?.has(key)) return this.#overlay.value(key);
    const member = this.#byKey.get(key);
    if (!member) return undefined;
    if (member.end - member.valueStart > maxFieldBytes) {
      throw new Fault("body_too_large", `${key} is over ${maxFieldBytes} bytes long. Send a shorter one.`);
    }
    return JSON.parse(this.bytes.toString("utf8", member.valueStart, member.end));
  }

  /** Indexes a member that is an object. */
  object(key: string): BodyIndex | undefined {
    const json = this.raw(key);
    return json?.[0] === 0x7b ? new BodyIndex(json, membersOf(json, key)) : undefined;
  }

  /** Indexes each object that appears under `key`, duplicates included. */
  objects(key: string): BodyIndex[] {
    if (!this.has(key)) return [];
    const copies = this.members.filter((member) => member.key === key);
    if (copies.length > maxCopies) {
      throw new Fault("body_too_large", `The body has ${key} over ${maxCopies} times. Send it once.`);
    }
    return copies
      .filter(({ valueStart }) => this.bytes[valueStart] === 0x7b)
      .map(({ valueStart, end }) => this.bytes.subarray(valueStart, end))
      .map((json) => new BodyIndex(json, membersOf(json, key)));
  }

  /** The body with every copy of each edited key dropped and the new values appended, as pieces to send. */
  edit(given: Edits): Buffer[] {
    const overlaid = this.#overlay?.members.map(({ key }) => [key, this.raw(key)]);
    const edits: Edits = overlaid ? { ...Object.fromEntries(overlaid), ...given } : given;
    const pieces: Buffer[] = [];
    const separator = () => (pieces.length === 0 ? "{" : ",");
    for (const [start, end] of this.#keptRuns(edits)) {
      if (this.bytes[start - 1] === separator().charCodeAt(0))
        pieces.push(this.bytes.subarray(start - 1, end));
      else pieces.push(Buffer.from(separator()), this.bytes.subarray(start, end));
    }
    let tail = "";
    for (const key in edits) {
      const value = edits[key];
      if (value === undefined) continue;
      tail += `${tail ? "," : separator()}"${key}":`;
      if (Buffer.isBuffer(value)) {
        pieces.push(Buffer.from(tail), value);
        tail = "";
      } else tail += JSON.stringify(value);
    }
    pieces.push(Buffer.from(tail || pieces.length > 0 ? `${tail}}` : "{}"));
    return joinSmall(pieces);
  }

  /** The body as it came, as pieces to send. */
  unedited(): Buffer[] {
    return joinSmall([this.bytes]);
  }

  edited(edits: Edits): Buffer {
    return Buffer.concat(this.edit(edits));
  }

  #keptRuns(edits: Edits): [start: number, end: number][] {
    const runs: [number, number][] = [];
    let open: [number, number] | undefined;
    for (const { key, start, end } of this.members) {
      if (Object.hasOwn(edits, key)) open = undefined;
      else if (open) open[1] = end;
      else {
        open = [start, end];
        runs.push(open);
      }
    }
    return runs;
  }
}

/** The JSON of each item of an array. Anything else has none. */
export function itemsOf(name: string, json: Buffer | undefined): Buffer[] {
  if (json?.[0] !== 0x5b) return [];
  const scanner = new JsonScanner(json);
  const items: Buffer[] = [];
  let at = scanner.skipSpace(1);
  while (json[at] !== 0x5d) {
    if (items.length === maxMembers) {
      throw new Fault("body_too_large", `${name} has over ${maxMembers} items. Send fewer at a time.`);
    }
    const end = scanner.skipValue(at);
    items.push(json.subarray(at, end));
    at = scanner.skipSpace(end);
    if (json[at] === 0x2c) at = scanner.skipSpace(at + 1);
  }
  return items;
}

/** How many arrays open before the first value: 1 for a list of token ids, and 2 for a list of those. */
export function nesting(json: Buffer): { depth: number; holdsText: boolean } {
  const scanner = new JsonScanner(json);
  let [depth, at] = [0, 0];
  for (; json[at] === 0x5b; depth++) at = scanner.skipSpace(at + 1);
  return { depth, holdsText: json[at] === 0x22 };
}

export function joinSmall(pieces: readonly Buffer[]): Buffer[] {
  const joined: Buffer[] = [];
  let small: Buffer[] = [];
  for (const piece of pieces) {
    if (piece.length < smallPiece) small.push(piece);
    else {
      if (small.length > 0) joined.push(Buffer.concat(small));
      joined.push(piece);
      small = [];
    }
  }
  if (small.length > 0) joined.push(Buffer.concat(small));
  return joined;
}
