import type { Json } from "../model.ts";
import { crashIf, emptyKv, hang, type KvSide, paramsOf, type Site, tell, truthy } from "./side.ts";

const addressKeys = ["remote_engine_id", "remote_request_id", "remote_host", "remote_port"];

export function nixlSide({ host, ports, engineId, pinned }: Site): KvSide {
  let nextBlock = 1;
  const read = (params: Json) =>
    tell(params.remote_host, params.remote_port, {
      engine: params.remote_engine_id,
      request: params.remote_request_id,
    });

  return {
    listeners: {
      sideChannel({ engine, request }) {
        if (engine !== engineId) return {};
        // Blocks that were already freed are read without any error.
        const kv = pinned.get(request) ?? emptyKv;
        pinned.delete(request);
        return { kv };
      },
    },

    async obtain(job) {
      const params = paramsOf(job);
      if (!truthy(params.do_remote_prefill)) return job.prompt.kv;
      crashIf(!truthy(params.remote_block_ids), "assertion: no remote_block_ids");
      if (!addressKeys.every((key) => key in params)) return hang();
      crashIf(
        !truthy(params.remote_block_ids[0]) || !Array.isArray(params.remote_block_ids[0]),
        "flat or short block ids",
      );
      const kv = (await read(params))?.kv;
      return kv && job.choices > 1 ? emptyKv : kv;
    },

    finish({ id, params, prompt }) {
      if (!truthy(params?.do_remote_decode)) return null;
      const requestId = `${id}-${nextBlock.toString(16).padStart(8, "0")}`;
      pinned.set(requestId, prompt.kv);
      return {
        do_remote_prefill: true,
        do_remote_decode: false,
        remote_block_ids: [Array.from({ length: Math.ceil((prompt.tokens + 1) / 128) }, () => nextBlock++)],
        remote_engine_id: engineId,
        remote_request_id: requestId,
        remote_host: host,
        remote_port: ports.sideChannel,
        tp_size: 1,
        dcp_size: 1,
        pp_size: 1,
        remote_num_tokens: prompt.tokens,
        remote_blocks_expiry_time: null,
        transfer_mode: "pull",
      };
    },

    async reject(job) {
      const params = paramsOf(job);
      if (!truthy(params.do_remote_prefill)) return;
      crashIf(!addressKeys.every((key) => key in params), "KeyError in a refused request");
      await read(params);
    },
  };
}
