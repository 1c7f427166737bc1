// Hands responses from fastify to the code that writes them.

import type { ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { FastifyReply } from "fastify";

const maxPipelined = 64;
const pipelined = new WeakMap<Socket, number>();

/**
 * Takes a response from fastify. One that is pipelined behind another waits for its turn on the socket,
 * because until then Node would not tell it that the caller has left.
 */
export function takeOver(reply: FastifyReply, answer: (response: ServerResponse) => unknown): void {
  const response = reply.hijack().raw;
  if (response.socket) {
    answer(response);
    return;
  }
  const { socket } = response.req;
  const count = (change: number) =>
    pipelined.set(socket, (pipelined.get(socket) ?? 0) + change).get(socket) ?? 0;
  if (count(1) > maxPipelined) socket.destroy();
  response.once("socket", () => {
    count(-1);
    // Node finishes handing the socket over after this event.
    process.nextTick(answer, response);
  });
}
