// Discovery by registration: engines announce themselves over ZMQ, until they fall silent.

import { isDeepStrictEqual } from "node:util";
import { decode } from "@msgpack/msgpack";
import type { Registration, RegistrationReader } from "../../connectors/registration.ts";
import { listenForFrames, type SocketOptions } from "./registration-socket.ts";
import type { Listing, Reporter, Source } from "./source.ts";

export interface RegistrationOptions extends SocketOptions {
  readonly read: RegistrationReader;
  readonly ttlMs: number;
}

const maxEngines = 1024;
// Engines repeat themselves every 3 s, and a sender's mistakes must not be able to flood the log.
const maxWarnings = 64;
const forgetWarningsMs = 600_000;
const decodeLimits = { maxArrayLength: 1024, maxMapLength: 64 };

export class RegistrationSource implements Source {
  readonly name = "registration";
  readonly #options: RegistrationOptions;
  readonly #registered = new Map<string, { listing: Listing; cancelExpiry(): void }>();
  readonly #warned = new Set<string>();
  #close: (() => void) | undefined;

  constructor(options: RegistrationOptions) {
    this.#options = options;
  }

  async start(reporter: Reporter): Promise<void> {
    const { endpoint, close } = await listenForFrames(this.#options, {
      onMessage: (frames) => this.#warn(this.#receive(frames, reporter)),
      onStranger: (address) =>
        this.#warn([
          `${address} is not an allowed sender. If it is your engine, add --registration-allow ${address}`,
        ]),
    });
    this.#close = close;
    this.#options.logger.info({ endpoint }, "listening for registrations");
  }

  stop(): void {
    this.#close?.();
    for (const { cancelExpiry } of this.#registered.values()) cancelExpiry();
  }

  /** Gives the reasons why the message is ignored. */
  #receive(frames: readonly Buffer[], reporter: Reporter): readonly string[] {
    const fix = "Send one msgpack map from a DEALER socket, as vLLM does.";
    const [payload] = frames;
    if (!payload || frames.length > 1) return [`a message has ${frames.length} frames. ${fix}`];
    let read: ReturnType<RegistrationReader>;
    try {
      read = this.#options.read(decode(payload, decodeLimits));
    } catch {
      return [`a message is not msgpack, or is past its limits. ${fix}`];
    }
    return read.registration ? this.#register(read.registration, reporter) : read.mistakes;
  }

  #register({ role, entry }: Registration, reporter: Reporter): readonly string[] {
    // Not by role too: an engine that has restarted in the other role must not get the old one's legs.
    const id = entry.url;
    const known = this.#registered.get(id);
    if (known?.listing.role === role && isDeepStrictEqual(known.listing.entry, entry)) {
      this.#keep(known.listing, reporter);
      return [];
    }
    if (!known && this.#registered.size >= maxEngines)
      return [`${maxEngines} engines are registered already. Spread them over several proxies.`];
    const listing: Listing = { id, role, entry, at: (key) => `the registered ${key} of ${entry.url}` };
    const mistakes = reporter.offer([...this.#listings().filter((other) => other.id !== id), listing]);
    if (mistakes.length > 0) return mistakes;
    this.#keep(listing, reporter);
    return [];
  }

  #keep(listing: Listing, reporter: Reporter): void {
    const { clock, ttlMs } = this.#options;
    this.#registered.get(listing.id)?.cancelExpiry();
    const cancelExpiry = clock.after(ttlMs, () => this.#expire(listing, reporter));
    this.#registered.set(listing.id, { listing, cancelExpiry });
  }

  #expire({ id, role, entry }: Listing, reporter: Reporter): void {
    this.#options.logger.warn({ role, url: entry.url }, "registration expired");
    this.#registered.delete(id);
    reporter.report(this.#listings());
  }

  #listings(): Listing[] {
    return [...this.#registered.values()].map(({ listing }) => listing);
  }

  #warn(mistakes: readonly string[]): void {
    // Some of this text is the sender's, and must not drive a terminal.
    const line = mistakes.join(" ").replace(/\p{Cc}/gu, " ");
    if (line === "" || this.#warned.has(line) || this.#warned.size >= maxWarnings) return;
    this.#warned.add(line);
    this.#options.clock.after(forgetWarningsMs, () => this.#warned.delete(line));
    this.#options.logger.warn(`registration ignored: ${line}`);
  }
}
