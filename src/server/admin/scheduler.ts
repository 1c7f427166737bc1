// The admin route through which other replicas follow this one.

import { type IncomingMessage, type Server, STATUS_CODES } from "node:http";
import type { Duplex } from "node:stream";
import { Fault } from "../../faults/fault.ts";
import type { Replica } from "../../scheduler/replica.ts";
import { schedulerPath } from "../../scheduler/sockets.ts";
import type { AdminAccess } from "./access.ts";

export function addSchedulerRoute(server: Server, access: AdminAccess, replica: Replica): void {
  // Some HTTP clients offer an upgrade with every request, and must get the usual answer.
  Object.assign(server, { shouldUpgradeCallback: ({ url }: IncomingMessage) => url === schedulerPath });
  server.on("upgrade", (request: IncomingMessage, socket: Duplex, head: Buffer) => {
    const refuse = (status: number) =>
      socket.end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\ncontent-length: 0\r\n\r\n`, () =>
        socket.destroy(),
      );
    socket.on("error", () => socket.destroy());
    try {
      // A follower can change the fleet, so a browser's password does not do.
      access.check("POST", request.headers);
      if (!replica.accept(request, socket, head)) refuse(409);
    } catch (error) {
      refuse(error instanceof Fault ? error.status : 500);
    }
  });
}
