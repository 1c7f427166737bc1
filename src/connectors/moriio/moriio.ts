// vLLM's MoRIIOConnector: each leg carries the other engine's host and ports, and the legs meet by transfer id.

import { randomUUID } from "node:crypto";
import { canonicalHost } from "../../address.ts";
import { problem } from "../../faults/problem.ts";
import type { Connector, Handoff } from "../connector.ts";
import type { TransferMode } from "../deployment.ts";
import { dividingSizes, equalSizes } from "../deployment.ts";
import { vllmHostRule } from "../host-rule.ts";
import { isAbsent, isParams, type Params, parseParams } from "../params/parse.ts";
import { checkKeys, pathOf } from "../params/table.ts";
import type { Peer, PeerEngine, Peers } from "../peer.ts";
import { countBlocks, endedByLength, invalid, missingParams, wrongFinish } from "../prefill-reply.ts";
import { does, support } from "../releases.ts";
import { vllm } from "../server.ts";
import { unsafeRoute, unsplittableInVllm } from "../unsplittable.ts";
import { rulesFor, tablesFor } from "./keys.ts";
import { checkLayout } from "./layout.ts";
import { readRequestId } from "./request-id.ts";

const addressKeys = ["remote_host", "remote_handshake_port", "remote_notify_port"] as const;

/** A configured address outranks the one that the engine reported, which outranks the defaults. */
function addressOf({ settings, address }: PeerEngine, reported: Params = {}) {
  return {
    remote_host: settings.remote_host ?? reported.remote_host ?? settings.remote_hosts?.[0] ?? address.host,
    remote_handshake_port: settings.remote_handshake_port ?? Number(reported.remote_handshake_port ?? 6301),
    remote_notify_port: settings.remote_notify_port ?? Number(reported.remote_notify_port ?? 61005),
  };
}

/** Sizes come from the engine where it reported them, since it knows its own. */
function sizesOf({ settings }: PeerEngine, reported: Params = {}) {
  const {
    remote_hosts,
    dp_size = 1,
    dp_size_local = remote_hosts && dp_size / remote_hosts.length,
  } = settings;
  return {
    tp_size: reported.tp_size ?? reported.remote_tp_size ?? settings.tp_size,
    remote_dp_size: reported.remote_dp_size ?? dp_size,
    remote_dp_size_local: dp_size_local ?? reported.remote_dp_size_local,
    remote_hosts: remote_hosts ?? reported.remote_hosts,
  };
}

function sameValue(key: string, one: unknown, other: unknown): boolean {
  if (key === "remote_host") return canonicalHost(String(one)) === canonicalHost(String(other));
  return Number(one) === Number(other);
}

/** The rank is on a later node than the one that its engine's settings describe. */
function isOnLaterNode({ engine, rank }: Peer, reply: Params): boolean {
  return !engine.settings.remote_hosts && rank >= Number(reply.remote_dp_size_local || Number.NaN);
}

function disagreements(prefill: Peer, reply: Params): string[] {
  const { dp_size = 1, ...settings } = prefill.engine.settings;
  const configured = {
    ...settings,
    remote_host: isOnLaterNode(prefill, reply) ? undefined : settings.remote_host,
    // Under external balancing a server has only its node's share of the ranks.
    remote_dp_size: dp_size === reply.remote_dp_size_local ? undefined : dp_size,
  };
  return [...addressKeys, "tp_size" as const, "remote_dp_size" as const]
    .filter((key) => configured[key] !== undefined && reply[key] !== undefined)
    .filter((key) => configured[key] !== reply[key] && !sameValue(key, configured[key], reply[key]))
    .map((key) => `it reports ${key} ${reply[key]}, which disagrees with the configured ${configured[key]}`);
}

function decodeParams({ transferId, prefill, decode }: Peers, reply: Params): Params {
  // Without a leader, newer decode engines notify the prefill only from the rank with the same number.
  const needsLeader = reply.remote_dp_rank_override === true || (decode.engine.settings.dp_size ?? 1) > 1;
  return {
    remote_engine_id: null,
    remote_block_ids: null,
    ...reply,
    do_remote_decode: false,
    transfer_id: transferId,
    ...addressOf(prefill.engine, reply),
    ...(isOnLaterNode(prefill, reply) && reply.remote_host ? { remote_host: reply.remote_host } : {}),
    ...sizesOf(prefill.engine, reply),
    // The header counts one server's ranks, and the engines count the whole group's.
    remote_dp_rank: reply.remote_dp_rank ?? prefill.rank,
    is_request_leader: needsLeader ? true : undefined,
  };
}

/** The decode engine's size is taken to be the prefill's, as newer engines take it where a leg has none. */
function decodeTpSize({ prefill, decode }: Peers): unknown {
  return decode.engine.settings.tp_size ?? prefill.reported?.tp_size ?? prefill.engine.settings.tp_size;
}

/** An older engine takes a missing size for 1, and every worker then writes to its peer's first. */
function lacksTpSize(peers: Peers): boolean {
  return !does("moriioEqualSizes", peers.prefill.engine.version) && decodeTpSize(peers) === undefined;
}

function prefillParams(peers: Peers): Params {
  const { transferId, decode } = peers;
  return {
    do_remote_decode: true,
    do_remote_prefill: false,
    transfer_id: transferId,
    remote_engine_id: null,
    remote_block_ids: null,
    ...addressOf(decode.engine),
    ...sizesOf(decode.engine),
    tp_size: decodeTpSize(peers),
  };
}

function concurrentParams(peers: Peers) {
  if (lacksTpSize(peers)) return undefined;
  const known = { do_remote_prefill: true, ...peers.prefill.reported };
  return { prefill: prefillParams(peers), decode: decodeParams(peers, known) };
}

export function moriio(mode: TransferMode): Connector {
  const { reply: replyKeys, ...tables } = tablesFor(mode);

  function checkReply(peers: Peers, reply: Params, promptTokens: number | undefined): Handoff {
    const problems = checkKeys(replyKeys, reply);
    if (problems.length > 0) return invalid(...problems);
    if (reply.transfer_id !== undefined && reply.transfer_id !== peers.transferId) {
      const fix = "Point --prefill at the engine itself, not at a balancer or a cache in front of it.";
      problems.push(
        problem(pathOf("transfer_id"), reply.transfer_id, `the prefill leg's, ${peers.transferId}`, { fix }),
      );
    }
    // No engine reports a rank outside its own group, so the reply is held to the stricter mode's rules.
    problems.push(...checkLayout(decodeParams(peers, reply), "read", "decode").problems);
    if (problems.length > 0) return invalid(...problems);
    const reported = Object.fromEntries([...addressKeys, "tp_size"].map((key) => [key, reply[key]]));
    if (mode === "write" && lacksTpSize(peers) && Number(reply.tp_size) > 1) {
      const advice = {
        is: "and the prefill leg could not say the decode engine's",
        fix: "Set tp_size for each engine.",
      };
      return {
        kind: "invalid",
        problems: [problem(pathOf("tp_size"), reply.tp_size, "1", advice)],
        reported,
      };
    }
    return {
      kind: "transfer",
      params: (final) => decodeParams(final, reply),
      reported,
      blocks: countBlocks(reply, promptTokens),
      warnings: disagreements(peers.prefill, reply),
    };
  }

  return {
    name: "moriio",
    server: vllm,
    params: {
      tables,
      byRelease: rulesFor(mode),
      knownKeys: Object.keys(tables.prefill),
      malformedExample: {
        remote_host: "127.0.0.1:6301",
        remote_handshake_port: "tcp://host:5555",
        notify_port: 61005,
      },
      crossCheck: (params, leg) => checkLayout(params, mode, leg).problems,
      doubts: (params, leg) => checkLayout(params, mode, leg).warnings,
      readRequestId,
      isNamedBy(params, { engine, rank, reported }) {
        const address = addressOf(engine, reported);
        const sameRank = (params.remote_dp_rank ?? rank) === rank;
        return sameRank && addressKeys.every((key) => sameValue(key, params[key], address[key]));
      },
    },
    order: {
      kind: "sequential",
      prefillParams,
      concurrentParams: mode === "write" ? concurrentParams : undefined,
      handoff(peers, reply) {
        const params = parseParams(reply.params);
        if (isParams(params) && !isAbsent(params)) return checkReply(peers, params, reply.promptTokens);
        return invalid(endedByLength(reply) ? missingParams(params, "MoRIIOConnector") : wrongFinish(reply));
      },
    },
    kv: {
      hold: () => ({ seconds: 60, lateRead: mode === "read" ? "stale KV" : "nothing" }),
      match: { by: "transfer id", newId: () => `tx-${randomUUID()}` },
      receiver: mode === "write" ? "named" : "any",
      onFailure: mode === "read" ? "freeze" : "hang",
      servesAlone: false,
      servesAloneWith: mode === "write" ? "moriioPlainWrite" : "moriioPlainRead",
      // Writes are queued from blocks that an early stop frees.
      unsplittable: (api, request, enginesDo) =>
        mode === "write" && api.lengthFinish === "unsure" && !enginesDo("messagesMinTokens")
          ? unsafeRoute(api)
          : unsplittableInVllm(api, request, enginesDo),
    },
    deployment: {
      classes: ["MoRIIOConnector"],
      mode,
      settingKeys: [...addressKeys, "remote_hosts", "tp_size", "dp_size", "dp_size_local"],
      releases: support.moriio,
      holdSettings: ["defer_timeout"],
      host: { ...vllmHostRule, takesHostIp: true, ipv6Fault: "connector_lacks_ipv6" },
      agreement: { tpSize: dividingSizes, blockSize: equalSizes },
      linkFault: "moriio_handshake_failed",
      fixes: {
        silentDecode:
          "Check that each engine's remote_host, remote_handshake_port and remote_notify_port are its own and " +
          "reachable from the other, and that --transfer-mode matches the engines' read_mode.",
        loopback: "Set remote_host for it here, and VLLM_HOST_IP on its host.",
      },
      advertised: ({ engine, reported }) => Object.assign(addressOf(engine, reported), sizesOf(engine)),
    },
  };
}
