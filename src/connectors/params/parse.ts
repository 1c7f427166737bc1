// Parses parameters as the engines' Python would, within limits.

import { BodyIndex } from "../../api/body-index.ts";
import { Fault } from "../../faults/fault.ts";

export type Params = Readonly<Record<string, unknown>>;

export const maxParamsBytes = 2 * 1024 * 1024;
export const maxParamsKeys = 64;

/** A number written with a point or an exponent. Python reads `1.0` as a float, which is no integer. */
export class Decimal {
  readonly value: number;

  constructor(written: string) {
    this.value = Number(written);
  }

  toJSON(): number {
    return this.value;
  }
}

export function isParams(value: unknown): value is Params {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof Decimal);
}

/** Null and `{}` mean that there are no parameters. */
export function isAbsent(params: unknown): boolean {
  return params === undefined || params === null || (isParams(params) && Object.keys(params).length === 0);
}

/** Parses the JSON of `kv_transfer_params` into the types that the engine will see. */
export function parseParams(json: Buffer | undefined): unknown {
  if (!json) return undefined;
  if (json.length > maxParamsBytes) throw tooLarge(`${maxParamsBytes} bytes`);
  if (json[0] !== 0x7b) return JSON.parse(json.toString());
  const written = new BodyIndex(json);
  if (written.members.length > maxParamsKeys) throw tooLarge(`${maxParamsKeys} keys`);
  const params = JSON.parse(json.toString());
  for (const key in params) {
    const numbers =
      typeof params[key] === "number" || Array.isArray(params[key]) ? written.raw(key) : undefined;
    if (numbers && mayHoldDecimal(numbers)) params[key] = withDecimals(numbers.toString());
  }
  return params;
}

const decimalMarks = [...Buffer.from(".eE")];
const mayHoldDecimal = (json: Buffer) =>
  decimalMarks.some((mark) => json.includes(mark)) && !json.includes('"');

function withDecimals(json: string): unknown {
  const quoted = json.replace(/[-\d][-+\d.eE]*/g, (number) =>
    /[.eE]/.test(number) ? `"${number}"` : number,
  );
  return JSON.parse(quoted, (_key, value) => (typeof value === "string" ? new Decimal(value) : value));
}

function tooLarge(limit: string): Fault {
  return new Fault("body_too_large", `kv_transfer_params has over ${limit}. Send the connector's keys only.`);
}
