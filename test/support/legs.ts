// Parameters for checks that contact no engine, unless the addresses are replaced.

export const peer = { remote_host: "192.0.2.1", remote_handshake_port: 6301, remote_notify_port: "61005" };

const prefill = { do_remote_decode: true, do_remote_prefill: false };
const decode = { do_remote_decode: false, do_remote_prefill: true };
const moriio = { ...peer, transfer_id: "tx-1", tp_size: 1, remote_dp_size: 1, remote_dp_size_local: 1 };
const blocks = { remote_engine_id: "e", remote_block_ids: [[1]] };

export const soundLegs = {
  mooncake: {
    prefill: { ...prefill, transfer_id: "t" },
    decode: {
      ...decode,
      transfer_id: "t",
      remote_engine_id: "e",
      remote_bootstrap_addr: "http://192.0.2.1:8998",
    },
  },
  nixl: {
    prefill: { ...prefill, remote_host: null, remote_port: null, remote_block_ids: null },
    decode: {
      ...decode,
      ...blocks,
      remote_request_id: "r",
      remote_host: "192.0.2.1",
      remote_port: 5600,
      tp_size: 1,
    },
  },
  moriio: {
    prefill: { ...prefill, ...moriio, remote_engine_id: null, remote_block_ids: null },
    decode: { ...decode, ...moriio, ...blocks, remote_dp_rank: 0 },
  },
};

const wrongValues = [
  undefined,
  null,
  "",
  "0.0.0.0",
  "55 five",
  "tcp://host:5555",
  0,
  -1,
  1.5,
  70000,
  true,
  false,
  [],
  [[]],
  [1],
  {},
];

/** A sound leg with each key in turn set to each of many wrong values. */
export function damagedLegs(connector, leg, sound = soundLegs[connector][leg]) {
  return Object.keys(sound).flatMap((key) =>
    wrongValues.map((value) => ({ key, params: JSON.parse(JSON.stringify({ ...sound, [key]: value })) })),
  );
}
