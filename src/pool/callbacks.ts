// The callbacks that decode engines are due to make. Each one's URL is its only credential.

import { randomBytes } from "node:crypto";
import { bare, type EngineAddress, hostAndPort, isWildcard } from "../address.ts";
import type { BodyIndex } from "../api/body-index.ts";
import type { Engine } from "../fleet/engine.ts";

export const callbackPath = "/v1/metaserver/";

/** Acts on a callback's body, or throws the Fault to answer it with. */
type Listener = (body: BodyIndex) => void;

export class Callbacks {
  readonly #configured: EngineAddress | undefined;
  readonly #listeners = new Map<string, Listener>();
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
    const token = randomBytes(24).toString("base64url");
    this.#listeners.set(token, listener);
    return { url: this.#baseFor(caller) + callbackPath + token, cancel: () => this.#listeners.delete(token) };
  }

  listenerFor(token: string): Listener | undefined {
    return this.#listeners.get(token);
  }

  #baseFor({ connections: { localAddress } }: Engine): string {
    if (this.#configured) return this.#configured.origin + this.#configured.basePath;
    const { protocol, hostname, port, origin } = this.#listening;
    if (!localAddress || !isWildcard(bare(hostname))) return origin;
    return `${protocol}//${hostAndPort(localAddress, port || (protocol === "https:" ? 443 : 80))}`;
  }
}
