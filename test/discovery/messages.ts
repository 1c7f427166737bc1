/** What a simulated MoRIIO engine would register as. */
export const moriioMessage = ({ options, host, ports }) => ({
  type: options.role === "prefill" ? "P" : "D",
  http_address: `${host}:${ports.http}`,
  zmq_address: `host:${host},handshake:${ports.handshake},notify:${ports.notify}`,
  dp_size: 1,
  tp_size: 1,
  transfer_mode: (options.mode ?? "write").toUpperCase(),
});
