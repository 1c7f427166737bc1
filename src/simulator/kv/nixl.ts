// The engines' side of vLLM's two NIXL connectors.

import type { Job } from "../job.ts";
import { emptyKv } from "../model.ts";
import {
  crashIf,
  hang,
  isFrom,
  isOlder,
  type KvSide,
  Mailbox,
  paramsOf,
  type Site,
  tell,
  truthy,
} from "./side.ts";

export function nixlSide(site: Site, mode: "pull" | "push"): KvSide {
  const { advertisedHost, ports, engineId, pinned, blockSize } = site;
  let nextBlock = 1;
  const prefilled = new Mailbox();
  const namesRequests = !isOlder(site.version, 13);
  const groupsBlocks = !isOlder(site.version, 18);
  const pairsById = mode === "push" && isFrom(site.version, 36);
  const addressKeys = [
    "remote_engine_id",
    "remote_host",
    "remote_port",
    ...(namesRequests ? ["remote_request_id"] : []),
  ];
  /** What the KV is kept under, where the reply does not name it. */
  function sharedKey({ id, params }: Job): string | undefined {
    if (pairsById) return params.transfer_id;
    return mode === "push" || !namesRequests ? id : undefined;
  }
  const read = (job: Job, isHeartbeat = false) =>
    tell(job.params.remote_host, job.params.remote_port, {
      isHeartbeat,
      engine: job.params.remote_engine_id,
      request: sharedKey(job) ?? job.params.remote_request_id,
    });

  return {
    listeners: {
      async sideChannel({ engine, request, isHeartbeat }, closed) {
        if (engine === engineId && isHeartbeat) pinned.renew(request);
        if (engine !== engineId || isHeartbeat) return {};
        // A registration that comes before its prefill has ended waits for it.
        if (mode === "push" && !pinned.get(request)) await prefilled.wait(request, closed);
        // Blocks that were already freed are read without any error.
        return { kv: pinned.take(request) ?? (mode === "pull" ? (pinned.reused ?? emptyKv) : undefined) };
      },
    },

    renew: isOlder(site.version, 22)
      ? undefined
      : async (job) => job.params?.do_remote_prefill && read(job, true),

    async obtain(job) {
      const params = paramsOf(job);
      if (!truthy(params.do_remote_prefill) || (pairsById && !params.transfer_id)) return job.prompt.kv;
      if (mode === "push") {
        crashIf(![...addressKeys, "tp_size"].every((key) => key in params), "KeyError: a push's address");
        const kv = (await read(job))?.kv;
        return kv && job.choices === 1 ? kv : hang();
      }
      crashIf(!truthy(params.remote_block_ids), "assertion: no remote_block_ids");
      if (!addressKeys.every((key) => key in params)) return hang();
      crashIf(
        groupsBlocks
          ? !truthy(params.remote_block_ids[0]) || !Array.isArray(params.remote_block_ids[0])
          : Array.isArray(params.remote_block_ids[0]),
        "block ids of the wrong shape",
      );
      const blocksOf = (tokens: number) => Math.ceil(tokens / blockSize);
      crashIf(
        blocksOf(job.prompt.tokens) > blocksOf(params.remote_num_tokens ?? Infinity),
        "assert num_decode_blocks <= len(prefill_group)",
      );
      const kv = (await read(job))?.kv;
      return kv && job.choices > 1 ? emptyKv : kv;
    },

    finish(job) {
      const { id, params, prompt } = job;
      const isPrefill = truthy(params?.do_remote_decode);
      if (!isPrefill && !(site.isBidirectional && truthy(params))) return null;
      if (pairsById && !params.transfer_id) return null;
      const requestId = `${id}-${nextBlock.toString(16).padStart(8, "0")}`;
      pinned.set(sharedKey(job) ?? requestId, prompt.kv);
      prefilled.put(sharedKey(job), prompt.kv);
      const blocks = Array.from(
        { length: Math.max(1, Math.ceil(prompt.tokens / blockSize)) },
        () => nextBlock++,
      );
      return {
        do_remote_prefill: isPrefill,
        do_remote_decode: !isPrefill,
        remote_block_ids: groupsBlocks ? [blocks] : blocks,
        remote_engine_id: engineId,
        remote_request_id: namesRequests ? requestId : undefined,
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
