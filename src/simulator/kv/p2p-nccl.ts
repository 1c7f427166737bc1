// The engines' side of vLLM's P2pNcclConnector.

import { Crash, crashIf, type KvSide, type Site, tell } from "./side.ts";

export function p2pNcclSide({ role, pinned, advertisedHost }: Site): KvSide {
  crashIf(
    advertisedHost.includes(":"),
    `zmq.error.ZMQError: No such device (addr='tcp://${advertisedHost}:21001')`,
  );
  // Pushed tensors never expire. `pinned` only counts those that nobody comes for.
  const tensors = new Map<string, string>();
  function take(id: string): string | undefined {
    const kv = tensors.get(id);
    tensors.delete(id);
    pinned.delete(id);
    return kv;
  }

  return {
    alwaysReceives: role === "decode",
    listeners: {
      zmq({ request, kv }) {
        tensors.set(request, kv);
        pinned.set(request, kv);
        return {};
      },
    },

    async obtain({ id, prompt, limit }) {
      const pattern = role === "prefill" ? /___decode_addr_(.*):(\d+)/ : /___prefill_addr_(.*):(\d+)___/;
      const [, host, port] = pattern.exec(id) ?? [];
      crashIf(!host, "the request id does not contain hostname and port");
      if (role === "prefill") {
        crashIf(limit > 1, "assertion: a prefill was scheduled twice");
        // As with PUT_ASYNC, the prefill succeeds whether or not its tensors arrive.
        await tell(host, port, { request: id, kv: prompt.kv });
        return prompt.kv;
      }
      const kv = take(id);
      if (!kv) throw new Crash("frozen inside the forward pass, waiting for tensors that never came");
      return kv;
    },

    finish: () => null,

    async reject({ id }) {
      take(id);
    },
  };
}
