// The engines' side of vLLM's MooncakeConnector.

import { setTimeout as sleep } from "node:timers/promises";
import { bare, hostAndPort } from "../../address.ts";
import type { Json } from "../model.ts";
import { crashIf, hang, isOlder, type KvSide, paramsOf, type Site, tell, truthy } from "./side.ts";

const handlers = 20;

export function mooncakeSide({
  role,
  advertisedHost: host,
  ports,
  ranks,
  listedRanks,
  engineId,
  pinned,
  log,
  version,
}: Site): KvSide {
  const idOf = (rank: number) => (ranks > 1 ? `${engineId}_dp${rank}` : engineId);
  const waitingPulls = new Map<string, () => void>();
  const busyHandlers = new Set<Promise<void>>();
  // Like the real one, this cache is never refreshed.
  const workers = new Map<string, URL>();

  const reached = new Set<string>();

  async function pull(params: Json): Promise<string | undefined> {
    const { remote_engine_id: peerId, remote_bootstrap_addr: bootstrap, transfer_id: transferId } = params;
    crashIf(typeof peerId === "object" && peerId !== null, "unhashable remote_engine_id");
    if (!workers.has(peerId) && /^http:\/\/[^/]+$/.test(bootstrap)) {
      const { hostname, port } = new URL(bootstrap);
      const listed = await tell(bare(hostname), port, {});
      for (const entry of Object.values<Json>(listed ?? {}))
        workers.set(entry.engine_id, new URL(entry.worker_addr[0][0]));
    }
    const worker = workers.get(peerId);
    if (!worker || typeof transferId !== "string") return undefined;
    const pullRequest = { key: `${peerId} ${transferId}`, host, port: ports.rpc };
    const reply = await tell(bare(worker.hostname), worker.port, pullRequest);
    if (reply?.failed)
      log(`pulling kv_caches for ['${transferId}'] failed: Mooncake transfer engine returned -1`);
    return reply?.kv;
  }

  /** A pull keeps one of a worker's handlers until its prefill is done or the hold is over, and others wait. */
  async function awaitPrefill(key: string): Promise<void> {
    while (busyHandlers.size >= handlers) await Promise.race(busyHandlers);
    if (pinned.get(key)) return;
    const ready = new Promise<void>((resolve) => waitingPulls.set(key, resolve));
    const handler = Promise.race([ready, sleep(pinned.holdMs, undefined, { ref: false })]).then(() => {
      waitingPulls.delete(key);
      busyHandlers.delete(handler);
    });
    busyHandlers.add(handler);
    await handler;
  }

  const prefillListeners: KvSide["listeners"] = {
    bootstrap() {
      const worker_addr = { 0: { 0: `tcp://${hostAndPort(host, String(ports.worker))}` } };
      return {
        ...Array.from({ length: listedRanks }, (_, rank) => ({ engine_id: idOf(rank), worker_addr })),
      };
    },
    async worker({ key, host: receiver, port }) {
      await awaitPrefill(key);
      // The prefill engine writes to the address that the decode engine gave. One that has worked is remembered.
      const address = hostAndPort(receiver, port);
      if (reached.has(address) || (await tell(receiver, port, {}))) {
        reached.add(address);
        return { kv: pinned.take(key) };
      }
      log(`Sending to ${address} failed (ret=-1)`);
      return { failed: true };
    },
  };

  return {
    listeners: role === "prefill" ? prefillListeners : { rpc: () => ({}) },
    rejectsClosedRequests: true,

    async obtain(job) {
      const params = paramsOf(job);
      crashIf(truthy(params.do_remote_prefill) && role === "prefill", "do_remote_prefill on a kv_producer");
      crashIf(truthy(params.do_remote_decode) && role === "decode", "do_remote_decode on a kv_consumer");
      if (!truthy(params.do_remote_prefill)) return job.prompt.kv;
      const kv = await pull(params);
      return kv !== undefined && job.choices === 1 ? kv : hang();
    },

    finish({ params, endsByLength, rank, prompt }) {
      if (!truthy(params?.do_remote_decode) || !params.transfer_id || !endsByLength) return null;
      const key = `${idOf(rank)} ${params.transfer_id}`;
      pinned.set(key, prompt.kv);
      waitingPulls.get(key)?.();
      return null;
    },

    async reject(job) {
      const params = paramsOf(job);
      if (!truthy(params.do_remote_prefill) || !("transfer_id" in params)) return;
      crashIf(
        !("remote_engine_id" in params && "remote_bootstrap_addr" in params),
        "KeyError in a refused request",
      );
      const isMended = /^0\.\d+\./.test(version ?? "") && !isOlder(version, 32);
      crashIf(
        (await pull(params)) && !isMended,
        "the prefill confirmed a request that this engine no longer has",
      );
    },
  };
}
