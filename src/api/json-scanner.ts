// Checks JSON's grammar and finds an object's members without building any value.

import { Fault } from "../faults/fault.ts";
import {
  byteSet,
  longestStride,
  shortEscapes,
  skipBase64,
  skipIntegerItems,
  skipPlainText,
} from "./json-runs.ts";
import { nameAt } from "./member-names.ts";

export const maxDepth = 256;
export const maxMembers = 10_000;

export interface Member {
  readonly key: string;
  /** The offset of the key's opening quote. */
  readonly start: number;
  readonly valueStart: number;
  readonly end: number;
}

const quote = 0x22;
const backslash = 0x5c;
const comma = 0x2c;
const colon = 0x3a;
const openBrace = 0x7b;
const closeBrace = 0x7d;
const openBracket = 0x5b;
const closeBracket = 0x5d;
const zero = 0x30;
const fourSpaces = 0x20202020;
const endOfInput = -1;

const hexDigits = byteSet("0123456789abcdefABCDEF");
const literals = new Map(["true", "false", "null"].map((word) => [word.charCodeAt(0), Buffer.from(word)]));

// The closing byte of each open container. A scanner that pauses takes a copy, so all can share it.
const closers = new Uint8Array(maxDepth);

export class JsonScanner {
  readonly #name: string;
  readonly #bytes: Buffer;
  readonly #words: DataView;
  readonly #length: number;
  #pauseAt: number;
  #paused: { readonly closers: Uint8Array; readonly isInString: boolean } | undefined;

  /** `name` is what an error calls the input. */
  constructor(bytes: Buffer, name = "The body") {
    this.#name = name;
    this.#bytes = bytes;
    this.#words = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    this.#length = bytes.length;
    this.#pauseAt = bytes.length;
  }

  /**
   * The members, in order and with duplicates, of the object that fills the input from `start` on.
   * It yields after each slice of the input.
   */
  *members(start: number, sliceBytes: number): Generator<void, Member[]> {
    const length = this.#length;
    this.#pauseAt = Math.min(length, sliceBytes);
    let at = this.skipSpace(start);
    if (this.#byte(at) !== openBrace) this.#fail(at, "a JSON object");
    at = this.skipSpace(at + 1);
    const members: Member[] = [];
    while (this.#byte(at) !== closeBrace) {
      if (members.length === maxMembers)
        throw tooLarge(`${this.#name} has an object of over ${maxMembers} members`);
      if (members.length > 0) {
        if (this.#byte(at) !== comma) this.#fail(at, "a comma or }");
        at = this.skipSpace(at + 1);
      }
      const keyEnd = this.#skipKey(at);
      const valueStart = this.skipSpace(this.#skipColon(keyEnd));
      let end = this.skipValue(valueStart);
      for (; end < 0; end = this.skipValue(~end)) {
        yield;
        this.#pauseAt = Math.min(length, ~end + sliceBytes);
      }
      members.push({ key: nameAt(this.#bytes, at + 1, keyEnd - 1), start: at, valueStart, end });
      at = this.skipSpace(end);
    }
    at = this.skipSpace(at + 1);
    if (at < this.#length) this.#fail(at, "nothing after the closing }");
    return members;
  }

  /** The offset just past the value at `start`. At a slice's end, the complement of the offset to go on from. */
  skipValue(start: number): number {
    const lastStride = Math.min(this.#pauseAt, this.#length - longestStride);
    let at = start;
    let depth = 0;
    let isInString = false;
    if (this.#paused) {
      closers.set(this.#paused.closers);
      depth = this.#paused.closers.length;
      isInString = this.#paused.isInString;
      this.#paused = undefined;
    }
    for (;;) {
      if (at > this.#pauseAt) return this.#pause(at, depth, isInString);
      if (!isInString) at = this.skipSpace(at);
      const first = isInString ? quote : this.#byte(at);
      if (first === quote) {
        at = skipBase64(this.#words, isInString ? at : at + 1, lastStride);
        at = this.#skipText(at, this.#pauseAt);
        if (at < 0) return this.#pause(~at, depth, true);
        isInString = false;
      } else if (first === openBrace || first === openBracket) {
        if (depth === maxDepth - 1) throw tooLarge(`${this.#name} is nested over ${maxDepth} levels deep`);
        const closer = first === openBrace ? closeBrace : closeBracket;
        at = this.skipSpace(at + 1);
        if (this.#byte(at) !== closer) {
          closers[depth++] = closer;
          if (first === openBrace) at = this.#skipColon(this.#skipKey(at));
          continue;
        }
        at++;
      } else at = first > colon ? this.#skipLiteral(at) : this.#skipNumber(at);

      for (;;) {
        if (depth === 0) return at;
        at = this.skipSpace(at);
        const next = this.#byte(at++);
        const closer = closers[depth - 1];
        if (next === comma) {
          if (closer === closeBrace) at = this.#skipColon(this.#skipKey(this.skipSpace(at)));
          else at = skipIntegerItems(this.#words, at, lastStride);
          break;
        }
        if (next !== closer) this.#fail(at - 1, closer === closeBrace ? "a comma or }" : "a comma or ]");
        depth--;
      }
    }
  }

  skipSpace(start: number): number {
    for (let at = start; ; at++) {
      const byte = this.#byte(at);
      if (byte > 0x20 || (byte !== 0x20 && byte !== 0x0a && byte !== 0x0d && byte !== 0x09)) return at;
      while (at + 4 < this.#length && this.#words.getInt32(at + 1) === fourSpaces) at += 4;
    }
  }

  #pause(at: number, depth: number, isInString: boolean): number {
    this.#paused = { closers: closers.slice(0, depth), isInString };
    return ~at;
  }

  #byte(at: number): number {
    return at < this.#length ? this.#words.getUint8(at) : endOfInput;
  }

  #skipKey(at: number): number {
    if (this.#byte(at) !== quote) this.#fail(at, "a key in double quotes");
    return this.#skipText(at + 1, this.#length);
  }

  #skipColon(start: number): number {
    const at = this.skipSpace(start);
    if (this.#byte(at) !== colon) this.#fail(at, "a colon");
    return at + 1;
  }

  /** Skips the rest of a string, or gives the complement of the first offset past `pauseAt`. */
  #skipText(start: number, pauseAt: number): number {
    const lastStride = Math.min(pauseAt, this.#length - longestStride);
    let at = start;
    for (;;) {
      at = skipPlainText(this.#words, at, lastStride);
      if (at > pauseAt) return ~at;
      const byte = this.#byte(at);
      if (byte === quote) return at + 1;
      if (byte === backslash) at = this.#skipEscape(at);
      else if (byte >= 0x20) at++;
      else this.#fail(at, "a closing quote (write a line break or a tab as \\n or \\t)");
    }
  }

  #skipEscape(at: number): number {
    const letter = this.#byte(at + 1);
    if (shortEscapes[letter] === 1) return at + 2;
    if (letter !== 0x75) this.#fail(at, "a JSON escape (write a backslash as \\\\)");
    for (let digit = at + 2; digit < at + 6; digit++) {
      if (hexDigits[this.#byte(digit)] !== 1) this.#fail(digit, "four hex digits after \\u");
    }
    return at + 6;
  }

  #skipNumber(start: number): number {
    let at = this.#byte(start) === 0x2d ? start + 1 : start;
    at = this.#byte(at) === zero ? at + 1 : this.#skipDigits(at, "a JSON value");
    if (this.#byte(at) === 0x2e) at = this.#skipDigits(at + 1, "a digit");
    if ((this.#byte(at) | 0x20) !== 0x65) return at;
    const sign = this.#byte(at + 1);
    return this.#skipDigits(sign === 0x2b || sign === 0x2d ? at + 2 : at + 1, "a digit");
  }

  #skipDigits(start: number, expected: string): number {
    let at = start;
    while ((this.#byte(at) - zero) >>> 0 <= 9) at++;
    if (at === start) this.#fail(at, expected);
    return at;
  }

  #skipLiteral(at: number): number {
    const word = literals.get(this.#byte(at));
    if (!word) this.#fail(at, "a JSON value");
    for (let letter = 1; letter < word.length; letter++) {
      if (this.#byte(at + letter) !== word[letter]) this.#fail(at, "a JSON value");
    }
    return at + word.length;
  }

  #fail(at: number, expected: string): never {
    throw new JsonSyntaxFault(at, at < this.#length ? expected : `${expected}, but the body ends`);
  }
}

/** Names a position but quotes nothing, because the text there may be a prompt. */
export class JsonSyntaxFault extends Fault {
  readonly offset: number;

  constructor(offset: number, expected: string) {
    super("invalid_json", `The body is not valid JSON. At byte ${offset}, expected ${expected}.`);
    this.offset = offset;
  }
}

function tooLarge(excess: string): Fault {
  return new Fault("body_too_large", `${excess}. Send a simpler one.`);
}
