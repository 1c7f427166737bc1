// The callbacks that decode engines are due to make. Each one's URL is its only credential.

import { randomBytes } from "node:crypto";
import { bare, type EngineAddress, hostAndPort, isWildcard } from "../address.ts";
import { BodyIndex, maxFieldBytes } from "../api/body-index.ts";
import { Fault } from "../faults/fault.ts";
import type { Engine } from "../fleet/engine.ts";

export const callbackPath = "/v1/metaserver/";

/** Acts on a callback's body, or throws the Fault to answer it with. */
type Listener = (body: BodyIndex) => void;

type Outcome = "taken" | Pick<Fault, "code" | "message" | "problems">;

/** Takes a callback to the process that expects it. Null means that none does. */
export type CallbackRelay = (token: string, body: string | null) => Promise<Outcome | null>;

const unexpected = () => new Fault("not_found", "No request is waiting for a callback at this URL.");

export class Callbacks {
  readonly #configured: EngineAddress | undefined;
  readonly #listeners = new Map<string, Listener>();
  #prefix = "";
  #relay: CallbackRelay | undefined;
  #listening = new URL("http://localhost");

  constructor(configured: EngineAddress | undefined) {
    this.#configured = configured;
  }

  get size(): number {
    return this.#listeners.size;
  }

  listenOn(url: string): void {
    this.#listening = new URL(url);
  }

  expect(caller: Engine, listener: Listener): { url: string; cancel(): void } {
    const token = this.#prefix + randomBytes(24).toString("base64url");
    this.#listeners.set(token, listener);
    return { url: this.#baseFor(caller) + callbackPath + token, cancel: () => this.#listeners.delete(token) };
  }

  /** Workers share a port, so a callback can reach any. This process's tokens begin with `prefix`. */
  relayFrom(prefix: string, relay: CallbackRelay): void {
    this.#prefix = prefix;
    this.#relay = relay;
  }

  /** Throws the Fault to answer with. Without a body, it only checks that the callback is expected. */
  async deliver(token: string, body?: BodyIndex): Promise<void> {
    const listener = this.#listeners.get(token);
    if (listener) return body && listener(body);
    if (token.startsWith(this.#prefix)) throw unexpected();
    if (body && body.bytes.length > maxFieldBytes)
      throw new Fault("body_too_large", `A callback is over ${maxFieldBytes} bytes long.`);
    const outcome = await this.#relay?.(token, body?.bytes.toString() ?? null);
    if (outcome !== "taken")
      throw outcome ? new Fault(outcome.code, outcome.message, outcome.problems) : unexpected();
  }

  readonly takeRelayed: CallbackRelay = (token, body) =>
    this.deliver(token, body === null ? undefined : new BodyIndex(Buffer.from(body))).then(
      () => "taken",
      (error) => {
        const { code, message, problems } = error instanceof Fault ? error : new Fault("internal_error");
        return { code, message, problems };
      },
    );

  #baseFor({ connections: { localAddress } }: Engine): string {
    if (this.#configured) return this.#configured.origin + this.#configured.basePath;
    const { protocol, hostname, port, origin } = this.#listening;
    if (!localAddress || !isWildcard(bare(hostname))) return origin;
    return `${protocol}//${hostAndPort(localAddress, port || (protocol === "https:" ? 443 : 80))}`;
  }
}
