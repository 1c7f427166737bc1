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
  const text = json.toString();
  const params: unknown = JSON.parse(text);
  if (!isParams(params)) return params;
  if (Object.keys(params).length > maxParamsKeys) throw tooLarge(`${maxParamsKeys} keys`);
  if (decimalValue.test(text)) markDecimals(params, new BodyIndex(json));
  return params;
}

const decimalValue = /[:[,]\s*-?\d+[.eE]/;

function markDecimals(params: Record<string, unknown>, written: BodyIndex): void {
  for (const key in params) {
    if (typeof params[key] !== "number" && !Array.isArray(params[key])) continue;
    const json = written.raw(key)?.toString() ?? "";
    if (json.includes('"') || !/[.eE]/.test(json)) continue;
    const quoted = json.replace(/[-\d][-+\d.eE]*/g, (number) =>
      /[.eE]/.test(number) ? `"${number}"` : number,
    );
    params[key] = JSON.parse(quoted, (_key, value) =>
      typeof value === "string" ? new Decimal(value) : value,
    );
  }
}

function tooLarge(limit: string): Fault {
  return new Fault("body_too_large", `kv_transfer_params has over ${limit}. Send the connector's keys only.`);
}
