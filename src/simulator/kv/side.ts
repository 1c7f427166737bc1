// What a simulated connector does inside one engine. KV travels over real sockets to the addresses in the
// parameters, so a wrong host or port has its real effect.

import { request } from "undici";
import { hostAndPort } from "../../address.ts";
import type { Job, Refusal } from "../job.ts";
import type { Json } from "../model.ts";
import type { PinnedKv } from "./pinned.ts";

/** An uncaught exception in the engine core. */
export class Crash extends Error {}

export interface Site {
  readonly role: "prefill" | "decode";
  /** The address that it gives its peers. */
  readonly advertisedHost: string;
  readonly version: string | undefined;
  readonly blockSize: number;
  log(line: string): void;
  readonly ports: Readonly<Record<string, number>>;
  readonly ranks: number;
  /** New at each start. */
  readonly engineId: string;
  readonly pinned: PinnedKv;
  /** How many ranks its bootstrap server lists. */
  readonly listedRanks: number;
  readonly isBidirectional: boolean;
}

export interface KvSide {
  /** Handlers of the messages that arrive on each named port. */
  readonly listeners: Readonly<Record<string, (message: Json, closed: Promise<unknown>) => Json>>;
  /** Set where the role, and no parameter, says whether the KV comes from a peer. */
  readonly alwaysReceives?: boolean;
  /** A cap on every answer. */
  readonly mostTokens?: number | undefined;
  /** Why the handler refuses the request, if it does. */
  refusal?(job: Job): Refusal | undefined;
  /** Called when the scheduler takes the request. Resolves to its KV, or to undefined if loading it failed. */
  obtain(job: Job, closed: Promise<unknown>): Promise<string | undefined>;
  /** Extends the lease on the KV that a waiting request is to fetch. */
  renew?(job: Job): Promise<unknown>;
  /** The parameters of the reply. */
  finish(job: Job): Json;
  /** The handler refused the request, or it was aborted before it was scheduled. */
  reject(job: Job): Promise<void>;
  /** Whether closing a request that is not streamed always counts as a refusal. */
  readonly rejectsClosedRequests?: boolean;
}

/** Whether a version is known, and older than vLLM 0.`minor`. */
export const isOlder = (version: string | undefined, minor: number) =>
  Number(/^0\.(\d+)\./.exec(version ?? "")?.[1]) < minor;

/** Whether a version is known, and no older than vLLM 0.`minor`. */
export const isFrom = (version: string | undefined, minor: number) =>
  Number(/^0\.(\d+)\./.exec(version ?? "")?.[1]) >= minor;

export const hang = <Result>(): Promise<Result> => new Promise(() => {});

/** As in an engine's helper threads, a failure ends only that work. */
export function unawaited(work: Promise<unknown>): void {
  work.catch(() => {});
}

/** Undefined when nothing suitable listens there. */
export function tell(host: Json, port: Json, message: Json): Promise<Json> {
  return post(`http://${hostAndPort(String(host), port)}/query`, message);
}

export async function post(url: Json, message: Json): Promise<Json> {
  try {
    const headers = { "content-type": "application/json" };
    const { body } = await request(url, {
      method: "POST",
      headers,
      body: JSON.stringify(message),
      headersTimeout: 0,
    });
    return await body.json();
  } catch {
    return undefined;
  }
}

/** Passes values between requests that may come in either order. */
export class Mailbox {
  readonly #waiting = new Map<unknown, (value: string) => void>();
  readonly #left = new Map<unknown, string>();

  /** Never resolves if the waiter leaves first. */
  async wait(key: unknown, closed: Promise<unknown>): Promise<string> {
    const left = this.#left.get(key);
    if (left) return left;
    unawaited(closed.then(() => this.#waiting.delete(key)));
    return new Promise((resolve) => this.#waiting.set(key, resolve));
  }

  /** The value is lost unless someone is waiting. */
  put(key: unknown, value: string): object {
    this.#waiting.get(key)?.(value);
    return {};
  }

  /** The value is kept until its sender leaves. */
  leave(key: unknown, value: string, closed: Promise<unknown>): void {
    this.put(key, value);
    this.#left.set(key, value);
    unawaited(closed.then(() => this.#left.delete(key)));
  }
}

/** Python's truthiness. */
export function truthy(value: Json): boolean {
  return Boolean(value) && (typeof value !== "object" || Object.keys(value).length > 0);
}

export function crashIf(condition: unknown, reason: string): void {
  if (condition) throw new Crash(reason);
}

/** The connector's first `.get` fails on anything but a dict. */
export function paramsOf({ params }: Job): Json {
  crashIf(
    params !== undefined && (typeof params !== "object" || Array.isArray(params)),
    "params have no attribute 'get'",
  );
  return params ?? {};
}
