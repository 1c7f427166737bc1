// Channels between replicas, over WebSockets on the scheduler's admin port.

import { X509Certificate } from "node:crypto";
import type { IncomingMessage } from "node:http";
import type { Duplex } from "node:stream";
import { checkServerIdentity, getCACertificates, type PeerCertificate } from "node:tls";
import { WebSocket, WebSocketServer } from "ws";
import type { Clock } from "../clock.ts";
import { errorCode } from "../fleet/socket-errors.ts";
import { Channel } from "./channel.ts";

/** Its number rises when an older release could no longer follow. */
export const schedulerPath = "/admin/scheduler/1";
/** Names a run of a replica: the caller's in the request, and the scheduler's in the reply. */
export const replicaHeader = "x-pd-replica";

const maxPayload = 64 * 1024 * 1024;
const handshakeTimeout = 1000;

export interface Connection {
  readonly channel: Channel;
  readonly peerId: string;
  /** Called once, however it ends. */
  onEnd: ((reason: string) => void) | undefined;
  end(reason: string): void;
}

function connectionOver(socket: WebSocket, clock: Clock, peerId: string): Connection {
  const channel = new Channel(
    clock,
    (batch) => socket.readyState === socket.OPEN && socket.send(JSON.stringify(batch)),
  );
  const connection: Connection = {
    channel,
    peerId,
    onEnd: undefined,
    end(reason) {
      const { onEnd } = connection;
      connection.onEnd = undefined;
      socket.terminate();
      onEnd?.(reason);
    },
  };
  socket.on("message", (data) => {
    try {
      if (connection.onEnd) channel.receive(JSON.parse(data.toString()));
    } catch (error) {
      connection.end(`it sent what cannot be read: ${(error as Error).name}`);
    }
  });
  socket.on("error", (error) => connection.end(`the connection failed (${errorCode(error)})`));
  socket.on("close", () => connection.end("it closed the connection"));
  return connection;
}

export interface Credentials {
  readonly id: string;
  readonly token: string | undefined;
  /** Replicas share a certificate, which is for their public name and not for each one's address. */
  readonly certificate: Buffer | undefined;
}

function trusting(certificate: Buffer | undefined) {
  if (!certificate) return {};
  const { fingerprint256 } = new X509Certificate(certificate);
  return {
    ca: [...getCACertificates(), certificate],
    allowPartialTrustChain: true,
    checkServerIdentity: ((host: string, peer: PeerCertificate) =>
      peer.fingerprint256 === fingerprint256 ? undefined : checkServerIdentity(host, peer)) as never,
  };
}

const refusals: Readonly<Record<number, string>> = {
  401: "it wants another --admin-token",
  403: "it listens on loopback, so give it --admin-host",
  404: "that is no admin port, or it runs a release that cannot be followed",
  409: "it is not the scheduler",
};

/** Calls back once: with the connection, or with why there is none. */
export function dial(
  url: string,
  { id, token, certificate }: Credentials,
  clock: Clock,
  done: (result: Connection | string) => void,
) {
  const headers = { [replicaHeader]: id, ...(token && { authorization: `Bearer ${token}` }) };
  const options = {
    headers,
    handshakeTimeout,
    maxPayload,
    perMessageDeflate: false,
    ...trusting(certificate),
  };
  const socket = new WebSocket(url + schedulerPath, options);
  let [peerId, refusal] = ["", ""];
  const fail = (error: Error) => done(refusal || `it cannot be reached (${errorCode(error)})`);
  socket.on("upgrade", (reply) => {
    peerId = String(reply.headers[replicaHeader]);
  });
  socket.on("unexpected-response", (_request, { statusCode = 0 }) => {
    refusal = refusals[statusCode] ?? `it answers ${statusCode}`;
    socket.terminate();
  });
  socket
    .once("error", fail)
    .once("open", () => done(connectionOver(socket.off("error", fail), clock, peerId)));
}

export class Acceptor {
  readonly #server = new WebSocketServer({ noServer: true, clientTracking: false, maxPayload });
  readonly #clock: Clock;

  constructor(id: string, clock: Clock) {
    this.#clock = clock;
    this.#server.on("headers", (headers) => headers.push(`${replicaHeader}: ${id}`));
  }

  accept(
    request: IncomingMessage,
    socket: Duplex,
    head: Buffer,
    done: (connection: Connection) => void,
  ): void {
    this.#server.handleUpgrade(request, socket, head, (upgraded) =>
      done(connectionOver(upgraded, this.#clock, String(request.headers[replicaHeader]))),
    );
  }
}
