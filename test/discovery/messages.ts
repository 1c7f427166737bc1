/** What a simulated engine would register as. */
export function messageOf({ options, host, ports }) {
  const shared = { type: options.role === "prefill" ? "P" : "D", http_address: `${host}:${ports.http}` };
  if (options.connector === "p2p-nccl") return { ...shared, zmq_address: `${host}:${ports.zmq}` };
  return {
    ...shared,
    zmq_address: `host:${host},handshake:${ports.handshake},notify:${ports.notify}`,
    dp_size: 1,
    tp_size: 1,
    transfer_mode: (options.mode ?? "write").toUpperCase(),
  };
}
