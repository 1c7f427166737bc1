// A simulated Mooncake engine that chooses its address as vLLM does: node simulated-engine.mjs ROLE

import { createSocket } from "node:dgram";
import { once } from "node:events";
import { SimulatedEngine } from "../../dist/simulator/engine.js";

async function defaultRouteSource() {
  const socket = createSocket("udp4");
  socket.connect(80, "203.0.113.1");
  await once(socket, "connect");
  const { address } = socket.address();
  socket.close();
  return address;
}

const advertisedHost = process.env.VLLM_HOST_IP ?? (await defaultRouteSource());
const ports = { http: 8000, bootstrap: 8998 };
await new SimulatedEngine({
  connector: "mooncake",
  role: process.argv[2],
  host: "0.0.0.0",
  advertisedHost,
  ports,
}).start();
console.log("started");
