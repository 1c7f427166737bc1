// On SIGUSR2, silently drops all that other replicas and this one say to each other on its admin port, as a wrong
// network policy would. A second signal lets new connections through again.

import { Server } from "node:http";

const sockets = new Set();
let isCut = false;

const { emit } = Server.prototype;
Server.prototype.emit = function (event, request, socket, ...rest) {
  if (event !== "upgrade") return emit.call(this, event, request, socket, ...rest);
  sockets.add(socket.on("error", () => {}));
  return isCut || emit.call(this, event, request, socket, ...rest);
};

process.on("SIGUSR2", () => {
  isCut = !isCut;
  for (const socket of sockets) socket.pause().cork();
  sockets.clear();
});
