// Opens a port, or says which flag to change.

import type { AddressInfo } from "node:net";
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

/** Resolves to the listener's URL. */
export async function listen(
  app: FastifyInstance,
  { host, port, isTls, flagPrefix }: Listener,
): Promise<string> {
  await app.listen({ host, port, backlog: 4096 }).catch(({ code }) => {
    const fix =
      code === "EADDRINUSE"
        ? `Choose another ${flagPrefix}port.`
        : `Check ${flagPrefix}host and ${flagPrefix}port.`;
    throw new ConfigError(`Cannot listen on ${hostAndPort(host, port)} (${code}). ${fix}`);
  });
  return `${isTls ? "https" : "http"}://${hostAndPort(host, (app.server.address() as AddressInfo).port)}`;
}
