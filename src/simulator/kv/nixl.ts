// The engines' side of vLLM's two NIXL connectors.

import type { Job } from "../job.ts";
import { emptyKv } from "../model.ts";
import { crashIf, hang, isOlder, type KvSide, paramsOf, type Site, tell, truthy } from "./side.ts";

const addressKeys = ["remote_engine_id", "remote_request_id", "remote_host", "remote_port"];

export function nixlSide(site: Site, mode: "pull" | "push"): KvSide {
  const { advertisedHost, ports, engineId, pinned, blockSize } = site;
  let nextBlock = 1;
  // A push finds its blocks by the request's own id.
  const read = ({ id, params }: Job, isHeartbeat = false) =>
    tell(params.remote_host, params.remote_port, {
      isHeartbeat,
      engine: params.remote_engine_id,
      request: mode === "push" ? id : params.remote_request_id,
    });

  return {
    listeners: {
      sideChannel({ engine, request, isHeartbeat }) {
        if (engine === engineId && isHeartbeat) pinned.renew(request);
        if (engine !== engineId || isHeartbeat) return {};
        // Blocks that were already freed are read without any error.
        return { kv: pinned.take(request) ?? (mode === "pull" ? (pinned.reused ?? emptyKv) : undefined) };
      },
    },

    renew: isOlder(site.version, 22)
      ? undefined
      : async (job) => job.params?.do_remote_prefill && read(job, true),

    async obtain(job) {
      const params = paramsOf(job);
      if (!truthy(params.do_remote_prefill)) return job.prompt.kv;
      if (mode === "push") {
        crashIf(![...addressKeys, "tp_size"].every((key) => key in params), "KeyError: a push's address");
        const kv = (await read(job))?.kv;
        return kv && job.choices === 1 ? kv : hang();
      }
      crashIf(!truthy(params.remote_block_ids), "assertion: no remote_block_ids");
      if (!addressKeys.every((key) => key in params)) return hang();
      crashIf(
        !truthy(params.remote_block_ids[0]) || !Array.isArray(params.remote_block_ids[0]),
        "flat or short block ids",
      );
      const blocksOf = (tokens: number) => Math.ceil(tokens / blockSize);
      crashIf(
        blocksOf(job.prompt.tokens) > blocksOf(params.remote_num_tokens ?? Infinity),
        "assert num_decode_blocks <= len(prefill_group)",
      );
      const kv = (await read(job))?.kv;
      return kv && job.choices > 1 ? emptyKv : kv;
    },

    finish({ id, params, prompt }) {
      const isPrefill = truthy(params?.do_remote_decode);
      if (!isPrefill && !(site.isBidirectional && truthy(params))) return null;
      const requestId = `${id}-${nextBlock.toString(16).padStart(8, "0")}`;
      pinned.set(mode === "push" ? id : requestId, prompt.kv);
      return {
        do_remote_prefill: isPrefill,
        do_remote_decode: !isPrefill,
        remote_block_ids: [
          Array.from({ length: Math.max(1, Math.ceil(prompt.tokens / blockSize)) }, () => nextBlock++),
        ],
        remote_engine_id: engineId,
        remote_request_id: requestId,
        remote_host: advertisedHost,
        remote_port: ports.sideChannel,
        tp_size: 1,
        dcp_size: 1,
        pp_size: 1,
        remote_num_tokens: prompt.tokens,
        remote_blocks_expiry_time: null,
        transfer_mode: mode,
      };
    },

    async reject(job) {
      const params = paramsOf(job);
      if (!truthy(params.do_remote_prefill)) return;
      crashIf(!addressKeys.every((key) => key in params), "KeyError in a refused request");
      if (mode === "pull") await read(job);
    },
  };
}
