// The engines' side of vllm-ascend's two connectors.

import type { Json } from "../model.ts";
import { emptyKv } from "../model.ts";
import {
  crashIf,
  hang,
  isOlder,
  type KvSide,
  Mailbox,
  paramsOf,
  post,
  type Site,
  tell,
  truthy,
  unawaited,
} from "./side.ts";

const addressKeys = ["remote_engine_id", "remote_host", "remote_port", "remote_request_id"];

/** Before 0.20.2 a failed load counts as done, and the answer comes from blocks that were never filled. */
const failedLoad = ({ version }: Site) => (isOlder(version, 20) ? emptyKv : undefined);

export function ascendSide(site: Site): KvSide {
  const { advertisedHost, ports, engineId, pinned, blockSize } = site;
  async function read({ remote_host, remote_port, remote_engine_id, remote_request_id }: Json) {
    // Without MC_USE_IPV6, Mooncake resolves IPv4 addresses only.
    if (String(remote_host).includes(":")) {
      site.log(
        `SocketHandShakePlugin: failed to get IP address of peer server ${remote_host}:${remote_port}`,
      );
      return undefined;
    }
    return (await tell(remote_host, remote_port, { engine: remote_engine_id, request: remote_request_id }))
      ?.kv;
  }

  return {
    listeners: {
      kv: ({ engine, request }) =>
        engine === engineId ? { kv: pinned.take(request) ?? pinned.reused ?? emptyKv } : {},
    },

    async obtain(job) {
      const params = paramsOf(job);
      if (!truthy(params.do_remote_prefill)) return job.prompt.kv;
      crashIf(!truthy(params.remote_block_ids), "assertion: no remote_block_ids");
      if (!addressKeys.every((key) => key in params)) return hang();
      const kv = (await read(params)) ?? failedLoad(site);
      return kv && job.choices > 1 ? emptyKv : kv;
    },

    finish({ id, params, prompt, endsByLength }) {
      if (!truthy(params?.do_remote_decode) || !endsByLength) return null;
      pinned.set(id, prompt.kv);
      const blocks = Math.max(1, Math.ceil(prompt.tokens / blockSize));
      return {
        do_remote_prefill: true,
        do_remote_decode: false,
        remote_block_ids: [Array.from({ length: blocks }, (_, block) => block + 1)],
        remote_engine_id: engineId,
        remote_request_id: id,
        remote_host: advertisedHost,
        remote_port: ports.kv,
        remote_pcp_size: 1,
        remote_dcp_size: 1,
        remote_ptp_size: 1,
        remote_multi_nodes_meta_mapping: {},
        num_prompt_blocks: blocks,
        remote_block_size: blockSize,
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

export function layerwiseSide({ advertisedHost, ports, engineId, blockSize }: Site): KvSide {
  const written = new Mailbox();
  return {
    listeners: { kv: ({ request, kv }) => written.put(request, kv) },

    async obtain(job, closed) {
      const params = paramsOf(job);
      if (truthy(params.do_remote_decode)) {
        crashIf(!("remote_cached_tokens" in params), "KeyError: remote_cached_tokens");
      }
      if (!truthy(params.do_remote_prefill)) return job.prompt.kv;
      const arrival = written.wait(job.id, closed);
      // The answer is ignored, whatever its status.
      const calling = post(params.metaserver, {
        token_ids: [],
        request_id: job.id,
        do_remote_prefill: false,
        do_remote_decode: true,
        remote_block_ids: [[1]],
        remote_block_size: [blockSize],
        remote_engine_id: engineId,
        remote_host: advertisedHost,
        remote_port: ports.kv,
        remote_tp_size: 1,
        remote_pcp_size: 1,
        remote_dcp_size: 1,
        remote_cached_tokens: 0,
      });
      unawaited(calling);
      return job.choices > 1 ? hang() : arrival;
    },

    finish({ id, params, prompt }) {
      if (params?.do_remote_decode)
        unawaited(tell(params.remote_host, params.remote_port, { request: id, kv: prompt.kv }));
      return null;
    },

    async reject() {},
  };
}
