// The ZMQ side of registration: a ROUTER that hears only the senders that are allowed.

import { lookup } from "node:dns/promises";
import { isIPv6 } from "node:net";
import { setImmediate as nextTurn } from "node:timers/promises";
import type { Reply, Router } from "zeromq";
import { hostAndPort, inNetworks } from "../../address.ts";
import type { Clock } from "../../clock.ts";
import { inBackground } from "../../telemetry/background.ts";
import type { Logger } from "../../telemetry/log.ts";
import { errorCode } from "../socket-errors.ts";

export interface SocketOptions {
  /** Undefined for every interface. */
  readonly host: string | undefined;
  readonly port: number;
  readonly allowedNetworks: readonly string[];
  readonly clock: Clock;
  readonly logger: Logger;
}

export interface Handlers {
  /** The frames after the sender's identity. */
  onMessage(frames: Buffer[]): void;
  onStranger(address: string): void;
}

// A registration is under 200 bytes. ZMQ disconnects the sender of a larger frame than this.
const maxMessageSize = 4096;
const sliceMs = 20;

export async function listenForFrames(
  options: SocketOptions,
  { onMessage, onStranger }: Handlers,
): Promise<{ endpoint: string; close(): void }> {
  const zmq = await import("zeromq").catch((error) => {
    throw new Error(
      `--registration-port needs the optional package zeromq, which cannot be loaded (${errorCode(error)}). ` +
        "Install pd-proxy again without --omit=optional.",
    );
  });
  const context = new zmq.Context({ blocky: false });
  // A message does not show who sent it, but ZMQ tells its authentication handler each connection's address.
  const gate = new zmq.Reply({ context, linger: 0 });
  // Without `handover`, an engine that restarts with the same identity is ignored until its old connection ends.
  const router = new zmq.Router({
    context,
    linger: 0,
    maxMessageSize,
    handover: true,
    zapDomain: "registration",
  });
  // Otherwise ZMQ lets everyone in when it finds no handler.
  if (zmq.capability.draft) Object.assign(router, { zapEnforceDomain: true });
  const close = () => {
    router.close();
    gate.close();
  };
  try {
    await gate.bind("inproc://zeromq.zap.01");
    await bind(router, options);
  } catch (error) {
    close();
    const code = errorCode(error);
    const fix = code === "EADDRINUSE" ? "Choose another --registration-port." : "Check --registration-host.";
    throw new Error(`Cannot listen on ${hostAndPort(options.host ?? "*", options.port)} (${code}). ${fix}`);
  }
  inBackground(vetSenders(gate, inNetworks(options.allowedNetworks), onStranger), options.logger);
  inBackground(receive(options.clock, router, onMessage), options.logger);
  return { endpoint: String(router.lastEndpoint), close };
}

async function bind(router: Router, { host, port }: SocketOptions): Promise<void> {
  const bindTo = (ip: string) => {
    router.ipv6 = isIPv6(ip);
    return router.bind(`tcp://${hostAndPort(ip, port || "*")}`);
  };
  // ZMQ takes a name for an interface's, not a host's.
  if (host !== undefined) return bindTo((await lookup(host)).address);
  // The first takes both families, and fails where IPv6 is turned off.
  return bindTo("::").catch(() => bindTo("0.0.0.0"));
}

async function receive(clock: Clock, router: Router, onMessage: Handlers["onMessage"]): Promise<void> {
  let busyMs = 0;
  for await (const [, ...frames] of router) {
    const startedAt = clock.now();
    onMessage(frames);
    busyMs += clock.now() - startedAt;
    // A whole fleet registers at once when the proxy restarts, and requests must not wait behind that.
    // Yielding after each message would let a busy proxy fall behind, and expire live engines.
    if (busyMs > sliceMs) busyMs = await nextTurn(0);
  }
}

/** Answers ZAP requests (ZMQ RFC 27). */
async function vetSenders(
  gate: Reply,
  isAllowed: (address: string) => boolean,
  onStranger: Handlers["onStranger"],
): Promise<void> {
  for await (const [version = "", requestId = "", , peer] of gate) {
    const address = String(peer).replace(/^::ffff:(?=\d+\.)|%.*/gi, "");
    const isStranger = !isAllowed(address);
    if (isStranger) onStranger(address);
    // After a 400 the sender would never connect again, even to a proxy that has since allowed it.
    if (!gate.closed) await gate.send([version, requestId, isStranger ? "300" : "200", "", "", ""]);
  }
}
