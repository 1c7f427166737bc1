// For each of vLLM's connectors: how its engines are configured, and what their schedulers do when the legs meet.

import { expect } from "vitest";
import { told } from "./release.ts";

const ports = { prefill: [6301, 61005], decode: [7301, 62005] };
const moriioAddress = (role) => ({
  remote_host: "127.0.0.1",
  remote_handshake_port: ports[role][0],
  remote_notify_port: ports[role][1],
});
const withoutSuffix = (id) => id.replace(/-[\da-f]{8}$/, "");

const moriio = (mode) => ({
  connector: "moriio",
  mode,
  name: "MoRIIOConnector",
  extra: (role) => ({
    handshake_port: ports[role][0],
    notify_port: ports[role][1],
    read_mode: mode === "read",
  }),
  words: (role) =>
    role === "decode" ? Object.entries(moriioAddress(role)).map((pair) => pair.join("=")) : [],
});

export const vllmConnectors = [
  {
    connector: "nixl",
    name: "NixlConnector",
    expectMeeting(prefill, decode) {
      expect(told(decode, "reqs_to_recv").remote).toMatchObject({
        block_ids: prefill.blocks,
        engine_id: prefill.engine_id,
        request_id: prefill.id,
        port: 5600,
      });
    },
  },
  {
    connector: "nixl-push",
    name: "NixlPushConnector",
    expectMeeting(prefill, decode) {
      const registration = told(decode, "push_registrations");
      expect(registration).toMatchObject({
        remote_engine_id: prefill.engine_id,
        local_block_ids: decode.blocks,
      });
      const { transfer_id } = registration;
      expect(told(prefill, "push_finished_blocks")).toEqual(
        transfer_id ? [prefill.blocks, transfer_id] : prefill.blocks,
      );
      expect(withoutSuffix(decode.id)).toBe(withoutSuffix(prefill.id));
    },
  },
  {
    connector: "mooncake",
    name: "MooncakeConnector",
    // Its bootstrap server lives in a worker, so the engine's own port stands in.
    words: (role, { port }) => (role === "prefill" ? [port] : []),
    expectMeeting(prefill, decode) {
      const [transfer_id, blocks] = told(prefill, "reqs_to_send");
      expect(blocks.flat()).toEqual(prefill.blocks.flat());
      expect(decode.told[0].reqs_to_recv[prefill.engine_id][decode.id]).toMatchObject({
        transfer_id,
        remote_bootstrap_addr: expect.stringMatching(/^http:\/\/127\.0\.0\.1:\d+$/),
      });
    },
  },
  {
    ...moriio("write"),
    expectMeeting(prefill, decode) {
      const write = told(prefill, "reqs_to_save");
      expect(write).toMatchObject(moriioAddress("decode"));
      expect(decode.notices).toMatchObject([
        { to: "tcp://127.0.0.1:61005", transfer_id: write.transfer_id, block_notify_list: decode.blocks[0] },
      ]);
    },
  },
  {
    ...moriio("read"),
    expectMeeting(prefill, decode) {
      const read = told(decode, "reqs_to_recv");
      expect(read).toMatchObject(moriioAddress("prefill"));
      expect(read.remote_block_ids.flat()).toEqual(prefill.blocks.flat());
      expect(prefill.told[0].transfer_id_to_request_id).toEqual({ [read.transfer_id]: prefill.id });
    },
  },
].map((each) => ({ ...each, label: `${each.connector} ${each.mode ?? ""}`.trim() }));
