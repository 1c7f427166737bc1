// vLLM's P2pNcclConnector: both engines' ZMQ addresses travel in the request id, and there are no parameters.

import { randomUUID } from "node:crypto";
import { isIPv6 } from "node:net";
import { z } from "zod";
import { bare, dialled } from "../address.ts";
import { type Problem, problem } from "../faults/problem.ts";
import type { Connector } from "./connector.ts";
import { equalSizes } from "./deployment.ts";
import { vllmHostRule } from "./host-rule.ts";
import { host, port } from "./params/kinds.ts";
import type { Peer, PeerEngine } from "./peer.ts";
import { invalid } from "./prefill-reply.ts";
import { support } from "./releases.ts";
import { vllm } from "./server.ts";
import { severalAnswers } from "./unsplittable.ts";

export const noIpv6 = {
  is: "an IPv6 address, and P2P NCCL has no IPv6",
  fix: "Give the engine an IPv4 VLLM_HOST_IP, or use another connector.",
};

const hostOf = ({ settings, address }: PeerEngine) => settings.remote_host ?? dialled(address.host);
const zmqAddress = ({ engine }: Peer) => `${hostOf(engine)}:${engine.settings.remote_port}`;

const form = "___prefill_addr_HOST:PORT___decode_addr_HOST:PORT_<32 hex digits>";

// The engine's own patterns, which are greedy.
const patterns = { prefill: /___prefill_addr_(.*):(\d+)___/, decode: /___decode_addr_(.*):(\d+)/ };

function checkAddress(requestId: string | undefined, role: keyof typeof patterns): Problem[] {
  const [, itsHost, itsPort] = patterns[role].exec(requestId ?? "") ?? [];
  const fix = `Send X-Request-Id: ${form}.`;
  if (itsHost === undefined) {
    const advice = { is: "in which the engine cannot find its peer", fix };
    return [problem("request_id", requestId, "an id with both ZMQ addresses", advice)];
  }
  const path = `request_id.${role}_addr`;
  if (isIPv6(bare(itsHost))) return [problem(path, itsHost, "an IPv4 address", noIpv6)];
  if (!z.validate(host.schema, itsHost)) return [problem(path, itsHost, host.expected, { fix })];
  return z.validate(port.schema, itsPort) ? [] : [problem(path, itsPort, port.expected, { fix })];
}

export const p2pNccl: Connector = {
  name: "p2p-nccl",
  server: vllm,
  params: {
    tables: { prefill: {}, decode: {}, peer: {} },
    knownKeys: [],
    malformedExample: { remote_host: "127.0.0.1", remote_port: 21001 },
    readRequestId(requestId) {
      const [first, second] = [checkAddress(requestId, "prefill"), checkAddress(requestId, "decode")];
      if (requestId?.includes("#")) {
        const advice = { is: "whose # splits the engine's tensor keys", fix: `Write it as ${form}.` };
        first.push(problem("request_id", requestId, "no #", advice));
      }
      return { problems: first[0]?.path === "request_id" ? first : [...first, ...second] };
    },
  },
  order: {
    kind: "sequential",
    prefillParams: () => undefined,
    handoff(_peers, { finishReason }) {
      if (finishReason) return { kind: "transfer", params: () => undefined };
      const fix = "Check that --prefill names a vLLM server.";
      return invalid(problem("choices[0].finish_reason", undefined, "a finished prefill", { fix }));
    },
  },
  kv: {
    // Pushed tensors never expire. This only bounds how long the proxy tries to free them.
    hold: () => ({ seconds: 600, lateRead: "its KV" }),
    match: {
      by: "request id",
      newId: ({ prefill, decode }) =>
        `___prefill_addr_${zmqAddress(prefill)}___decode_addr_${zmqAddress(decode)}_${randomUUID().replaceAll("-", "")}`,
    },
    receiver: "pushed",
    onFailure: "freeze",
    servesAlone: false,
    // The engine would store a response under an id that the caller must not see.
    unsplittable: (_api, request) =>
      severalAnswers(request) ??
      (request.stores ? { reason: "stored_response", field: "store", got: true } : undefined),
  },
  deployment: {
    classes: ["P2pNcclConnector"],
    releases: support["p2p-nccl"],
    settingKeys: ["remote_host", "remote_port", "tp_size"],
    host: { ...vllmHostRule, ipv6Fault: "p2p_nccl_ipv6" },
    agreement: { tpSize: equalSizes, blockSize: equalSizes },
    linkFault: "p2p_nccl_link_broken",
    fixes: {
      silentDecode:
        "Run both engines with VLLM_DISABLE_REQUEST_ID_RANDOMIZATION=1, and check that each one's remote_host and " +
        "remote_port are its VLLM_HOST_IP and kv_port. A decode engine that waits for KV needs a restart.",
      loopback: "Set remote_host for it here, and VLLM_HOST_IP on its host.",
    },
    advertised: ({ engine }) => ({ remote_host: hostOf(engine), remote_port: engine.settings.remote_port }),
    checkEngine(engine) {
      const problems: Problem[] = [];
      if (isIPv6(hostOf(engine)))
        problems.push(problem("remote_host", hostOf(engine), "an IPv4 address", noIpv6));
      if (engine.settings.remote_port === undefined) {
        const fix =
          "Add remote_port, set to the engine's kv_port, or have it register at --registration-port.";
        problems.push(problem("remote_port", undefined, port.expected, { fix }));
      }
      return problems;
    },
  },
};
