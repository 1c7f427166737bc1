// The channel between the primary process and a worker, and calls over it that have an answer.

import { deserialize, serialize } from "node:v8";
import type { Clock } from "../clock.ts";
import { Channel, type Message } from "../scheduler/channel.ts";

/** A worker, or a worker's own process. */
interface Port {
  send?(batch: Message[], onError: () => void): unknown;
  on(event: "message", listener: (batch: Message[]) => void): unknown;
}

export function channelOver(port: Port, clock: Clock): Channel {
  // Whoever sends to a process that has ended hears of that by other means.
  const channel = new Channel(clock, (batch) => port.send?.(batch, () => {}));
  port.on("message", (batch) => channel.receive(batch));
  return channel;
}

/** For the rare messages that hold more than JSON can: buffers, and keys that are set to nothing. */
export const pack = (value: unknown): string => serialize(value).toString("base64");
export const unpack = <Value>(packed: string): Value => deserialize(Buffer.from(packed, "base64"));

type CallMessage =
  [kind: "call", id: number, name: string, args: unknown[]] | [kind: "answer", id: number, result: unknown];

// biome-ignore lint/suspicious/noExplicitAny: only `any` stands for every list of parameters
type Procedures = Record<string, (...args: any[]) => unknown>;

/** A procedure must not throw, and gives null for nothing. */
export class Calls<Theirs extends Procedures, Own extends Procedures> {
  readonly #channel: Channel;
  readonly #open = new Map<number, (result: unknown) => void>();
  #lastId = 0;

  constructor(channel: Channel, own: Own) {
    this.#channel = channel;
    channel.on<CallMessage>({
      call: ([, id, name, args]) =>
        Promise.try(() => own[name]?.(...args)).then((result) => channel.send(["answer", id, result])),
      answer: ([, id, result]) => {
        this.#open.get(id)?.(result);
        this.#open.delete(id);
      },
    });
  }

  /** Gives null if the other process ends first. */
  call<Name extends keyof Theirs & string>(name: Name, ...args: Parameters<Theirs[Name]>) {
    const { promise, resolve } = Promise.withResolvers<unknown>();
    this.#open.set(++this.#lastId, resolve);
    this.#channel.send(["call", this.#lastId, name, args]);
    return promise as Promise<Awaited<ReturnType<Theirs[Name]>> | null>;
  }

  end(): void {
    for (const resolve of this.#open.values()) resolve(null);
    this.#open.clear();
  }
}
