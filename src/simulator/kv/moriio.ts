// Has the failures of both the older engines and the newer, which prefer an address in the request id.

import { randomInt } from "node:crypto";
import type { Job } from "../job.ts";
import type { Json } from "../model.ts";
import { emptyKv } from "../model.ts";
import {
  crashIf,
  hang,
  isFrom,
  isOlder,
  type KvSide,
  paramsOf,
  type Site,
  tell,
  truthy,
  unawaited,
} from "./side.ts";

interface Address {
  readonly host: string;
  readonly handshake: number;
  readonly notify: number;
}

function peerOf(job: Job, role: Site["role"]): Address {
  const params = paramsOf(job);
  crashIf(!("transfer_id" in params), "KeyError: transfer_id");
  const pattern =
    role === "decode" ? /___prefill_addr_(.+?)___decode_addr_/ : /___decode_addr_(.+)_[0-9a-f]{32}(-.*)?$/;
  const embedded = pattern.exec(job.id)?.[1];
  const part = (name: string) => new RegExp(`(?:^|,)${name}:([^,]*)`).exec(embedded ?? "")?.[1];
  const [host, handshake, notify] = embedded
    ? [part("host"), part("handshake"), part("notify")]
    : [params.remote_host, params.remote_handshake_port, params.remote_notify_port];
  crashIf(
    !host,
    `ValueError: request_id ${job.id} does not embed a peer zmq_address and kv_transfer_params is missing one or more sidecar-fallback keys: 'remote_host'`,
  );
  crashIf(!/^\d+$/.test(handshake) || !/^\d+$/.test(notify), "a peer's port is missing or not a number");
  for (const key of ["remote_dp_size", "remote_dp_size_local", "remote_dp_rank"]) {
    crashIf(key in params && !Number.isInteger(params[key]), `${key} is not an integer`);
  }
  return { host, handshake: Number(handshake), notify: Number(notify) };
}

export function moriioSide(
  { role, advertisedHost: host, ports, ranks, pinned, blockSize, version }: Site,
  mode: "write" | "read",
): KvSide {
  const decodeEngines = new Map<string, Address>();
  const blocks = new Map<string, number>();
  const written = new Map<string, string>();
  const awaited = new Map<string, () => void>();
  // Decode engines that had their blocks ready before the prefill ended.
  const readyEarly = new Set<string>();
  // Memory that was registered before a restart cannot be read at all, so each run has its own block ids.
  const firstBlock = randomInt(1e9);
  let nextBlock = firstBlock;
  const ignoresPeer = mode === "read" && isFrom(version, 31);
  const keyOf = (params: Json) => `${params.remote_dp_rank ?? 0} ${params.transfer_id}`;

  function free(key: string): void {
    for (const map of [pinned, decodeEngines, blocks]) map.delete(key);
  }

  async function write(key: string): Promise<void> {
    if (!pinned.get(key)) readyEarly.add(key);
    const [decode, kv] = [decodeEngines.get(key), pinned.get(key)];
    if (!decode || !kv || !(await tell(decode.host, decode.handshake, { write: key, kv }))?.isWritten) return;
    free(key);
    await tell(decode.host, decode.notify, { done: key });
  }

  async function awaitWrite({ params, rank }: Job, prefill: Address): Promise<string | undefined> {
    const key = keyOf(params);
    const notifies =
      params.is_request_leader ?? (!params.remote_dp_rank_override || rank === params.remote_dp_rank);
    const done = new Promise<void>((resolve) => awaited.set(key, resolve));
    if (notifies) await tell(prefill.host, prefill.notify, { ready: key });
    await done;
    const kv = written.get(key);
    written.delete(key);
    awaited.delete(key);
    return kv;
  }

  async function read({ params }: Job, prefill: Address): Promise<string> {
    if (!("remote_engine_id" in params) || !truthy(params.remote_block_ids)) return emptyKv;
    crashIf(
      Array.isArray(params.remote_block_ids[0]) === isOlder(version, 30),
      "block ids of the wrong shape",
    );
    const block = [params.remote_block_ids].flat(2)[0];
    const kv = (await tell(prefill.host, prefill.handshake, { read: keyOf(params), block }))?.kv;
    if (!kv) return hang();
    await tell(prefill.host, prefill.notify, { release: keyOf(params) });
    return kv;
  }

  return {
    listeners: {
      handshake(message) {
        if (message.read && !(message.block >= firstBlock && message.block < nextBlock)) return {};
        if (message.read)
          return {
            kv: (blocks.get(message.read) === message.block && pinned.get(message.read)) || pinned.reused,
          };
        if (message.write) written.set(message.write, message.kv);
        return { isWritten: Boolean(message.write) };
      },
      async notify({ ready, done, release }) {
        if (ready) await write(ready);
        if (release) free(release);
        awaited.get(done)?.();
        return {};
      },
    },

    async obtain(job) {
      if (!truthy(job.params)) {
        crashIf(role === "prefill" && mode === "write", "KeyError: a request without params");
        if (role === "prefill" || isFrom(version, mode === "write" ? 32 : 33)) return job.prompt.kv;
        return mode === "write" ? hang() : emptyKv;
      }
      crashIf(
        isOlder(version, 24) && !job.id.includes("___decode_addr_"),
        "ValueError: Cannot parse peer zmq_address from request_id",
      );
      if (role === "prefill" && ignoresPeer) return job.prompt.kv;
      const peer = peerOf(job, role);
      if (role === "prefill") {
        crashIf(
          !("remote_engine_id" in job.params && "remote_block_ids" in job.params),
          "KeyError: remote_engine_id",
        );
        return job.prompt.kv;
      }
      if (job.choices > 1) return hang();
      return mode === "write" ? awaitWrite(job, peer) : read(job, peer);
    },

    finish(job) {
      const { params, rank, prompt } = job;
      if (!truthy(params?.do_remote_decode) || !job.endsByLength) return null;
      const transferId = params.transfer_id ?? `sidecar-${job.id}`;
      const key = keyOf({ transfer_id: transferId, remote_dp_rank: rank });
      pinned.set(key, prompt.kv);
      if (!ignoresPeer) decodeEngines.set(key, peerOf(job, role));
      blocks.set(key, nextBlock);
      const ids = Array.from(
        { length: Math.max(1, Math.ceil(prompt.tokens / blockSize)) },
        () => nextBlock++,
      );
      if (readyEarly.delete(key)) unawaited(write(key));
      return {
        do_remote_prefill: true,
        do_remote_decode: false,
        transfer_id: transferId,
        remote_block_ids: isOlder(version, 30) ? ids : [ids],
        remote_engine_id: `${host}:${ports.handshake}`,
        remote_host: host,
        remote_handshake_port: String(ports.handshake),
        remote_notify_port: String(ports.notify),
        remote_dp_size: ranks,
        remote_dp_size_local: ranks,
        remote_dp_rank: rank,
        remote_dp_rank_override: true,
        tp_size: 1,
      };
    },

    async reject(job) {
      if (!truthy(job.params?.do_remote_prefill)) return;
      const prefill = peerOf(job, role);
      await tell(prefill.host, prefill.notify, { release: keyOf(job.params) });
    },
  };
}
