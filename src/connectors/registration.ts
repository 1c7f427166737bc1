// The messages by which MoRIIO and P2P NCCL engines announce themselves.

import { isIPv6 } from "node:net";
import { z } from "zod";
import { hostAndPort, splitHostAndPort } from "../address.ts";
import { problem } from "../faults/problem.ts";
import type { TransferMode } from "./deployment.ts";
import { noIpv6 } from "./p2p-nccl.ts";
import { host, type Kind, port, size, zmqAddressParts } from "./params/kinds.ts";
import { isParams, type Params } from "./params/parse.ts";
import type { PeerSettings, Role } from "./peer.ts";

export interface Registration {
  readonly role: Role;
  readonly entry: Params & { readonly url: string };
}

/** A greeting has neither a registration nor mistakes. */
export type RegistrationReader = (message: unknown) => {
  registration?: Registration;
  mistakes: readonly string[];
};

/** One connector's part of the message. `settings` is called only if every check passes. */
interface Format {
  readonly checks: readonly Check[];
  settings(): PeerSettings;
}

type Check = readonly [path: string, value: unknown, kind: Kind];

const textOf = (value: unknown) => (typeof value === "string" ? value : "");

function rule(schema: z.ZodType, expected: string, fix: string): Kind {
  return { schema, expected, advise: () => ({ fix }) };
}

const type = rule(z.enum(["P", "D"]), '"P" or "D"', "Check that the sender is a vLLM engine.");
const address = rule(z.string().regex(/:/), "HOST:PORT", "Check VLLM_HOST_IP and the ports on the engine.");

function addressChecks(path: string, value: unknown, hostKind = host): Check[] {
  if (!z.validate(address.schema, value)) return [[path, value, address]];
  const parts = splitHostAndPort(textOf(value));
  return [
    [`the host in ${path}`, parts.host, hostKind],
    [`the port in ${path}`, parts.port, port],
  ];
}

function wrongConnector(value: unknown, expected: string, other: string): Format {
  const kind = rule(z.never(), expected, `If the engines run ${other}, set --connector ${other}.`);
  return { checks: [["zmq_address", value, kind]], settings: () => ({}) };
}

function moriio({ zmq_address, tp_size, dp_size, transfer_mode }: Params, mode: TransferMode): Format {
  const parts = zmqAddressParts(textOf(zmq_address));
  if (parts.host === undefined) return wrongConnector(zmq_address, "host:H,handshake:P,notify:P", "p2p-nccl");
  const sameMode = rule(
    z.literal(mode.toUpperCase()),
    `${mode.toUpperCase()}, the mode of this proxy`,
    `Modes cannot be mixed: set read_mode to ${mode === "read"} on the engine, ` +
      `or run the proxy with --transfer-mode ${mode === "read" ? "write" : "read"}.`,
  );
  return {
    checks: [
      ["the host in zmq_address", parts.host, host],
      ["the handshake port in zmq_address", parts.handshake, port],
      ["the notify port in zmq_address", parts.notify, port],
      ["tp_size", tp_size, size],
      ["dp_size", dp_size, size],
      ["transfer_mode", transfer_mode, sameMode],
    ],
    settings: () => ({
      remote_host: parts.host,
      remote_handshake_port: Number(parts.handshake),
      remote_notify_port: Number(parts.notify),
      tp_size: Number(tp_size),
      dp_size: Number(dp_size),
    }),
  };
}

const ipv4Only: Kind = { schema: z.never(), expected: "an IPv4 address", advise: () => noIpv6 };

function p2pNccl({ zmq_address }: Params): Format {
  const text = textOf(zmq_address);
  if (text.includes("handshake:")) return wrongConnector(text, "HOST:PORT", "moriio");
  const parts = splitHostAndPort(text);
  return {
    checks: addressChecks("zmq_address", zmq_address, isIPv6(parts.host) ? ipv4Only : host),
    settings: () => ({ remote_host: parts.host, remote_port: Number(parts.port) }),
  };
}

const formats: Readonly<Record<string, (message: Params, mode: TransferMode) => Format>> = {
  moriio,
  "p2p-nccl": p2pNccl,
};

export const registeringConnectors = Object.keys(formats);

/** Undefined for a connector whose engines do not register. */
export function registrationReader(connector: string, mode: TransferMode): RegistrationReader | undefined {
  const formatOf = formats[connector];
  if (!formatOf) return undefined;
  return (message) => {
    if (!isParams(message))
      return { mistakes: ["a message is not a map. Check that the sender is a vLLM engine."] };
    if (message.type === "HELLO") return { mistakes: [] };
    const { checks, settings } = formatOf(message, mode);
    const httpMistakes = mistakesIn(addressChecks("http_address", message.http_address));
    const mistakes = [...httpMistakes, ...mistakesIn([["type", message.type, type], ...checks])];
    if (httpMistakes.length > 0) return { mistakes };
    const http = splitHostAndPort(textOf(message.http_address));
    const url = `http://${hostAndPort(http.host, http.port)}`;
    if (mistakes.length > 0) return { mistakes: [`from ${url}:`, ...mistakes] };
    const role = message.type === "P" ? "prefill" : "decode";
    return { registration: { role, entry: { ...settings(), url } }, mistakes };
  };
}

function mistakesIn(checks: readonly Check[]): string[] {
  return checks
    .filter(([, value, kind]) => !z.validate(kind.schema, value))
    .map(([path, value, { expected, advise }]) => {
      return problem(path, value, expected, advise?.(value) ?? { fix: `Send ${expected}.` }).message;
    });
}
