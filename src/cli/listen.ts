// Opens a port, or says which flag to change.

import { once } from "node:events";
import { type AddressInfo, createServer, type Server } from "node:net";
import type { FastifyInstance } from "fastify";
import { hostAndPort } from "../address.ts";
import { ConfigError } from "../config/layer.ts";

interface Listener {
  readonly host: string;
  readonly port: number;
  readonly isTls: boolean;
  /** What comes before `host` and `port` in the flags that set them. */
  readonly flagPrefix: string;
}

async function opened(
  server: Server,
  opening: Promise<unknown>,
  { host, port, isTls, flagPrefix }: Listener,
) {
  await opening.catch(({ code }) => {
    const fix =
      code === "EADDRINUSE"
        ? `Choose another ${flagPrefix}port.`
        : `Check ${flagPrefix}host and ${flagPrefix}port.`;
    throw new ConfigError(`Cannot listen on ${hostAndPort(host, port)} (${code}). ${fix}`);
  });
  const bound = (server.address() as AddressInfo).port;
  return { port: bound, url: `${isTls ? "https" : "http"}://${hostAndPort(host, bound)}` };
}

/** Resolves to the listener's URL. */
export async function listen(app: FastifyInstance, listener: Listener): Promise<string> {
  const { host, port } = listener;
  return (await opened(app.server, app.listen({ host, port, backlog: 4096 }), listener)).url;
}

/** Tries a port that workers are to open, and turns 0 into a number that their replacements can use too. */
export async function reservePort(listener: Listener): Promise<{ url: string; port: number }> {
  const server = createServer((socket) => socket.destroy()).listen(listener.port, listener.host);
  const result = await opened(server, once(server, "listening"), listener);
  await once(server.close(), "close");
  return result;
}
