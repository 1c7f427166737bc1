// A MoRIIO request id may embed both engines' addresses. A malformed one crashes newer engines even when
// the keys are sound.

import { z } from "zod";
import { type Problem, problem } from "../../faults/problem.ts";
import { host, port, zmqAddressParts } from "../params/kinds.ts";
import type { Params } from "../params/parse.ts";
import type { Role, Version } from "../peer.ts";
import { does, firstWith } from "../releases.ts";

// The engine's own patterns. Each side reads the other's address.
const peerAddress: Record<Role, RegExp> = {
  decode: /___prefill_addr_(.+?)___decode_addr_/,
  prefill: /___decode_addr_(.+)_[0-9a-f]{32}(?:-.*)?$/,
};

const parts = [
  ["host", "remote_host", host],
  ["handshake", "remote_handshake_port", port],
  ["notify", "remote_notify_port", port],
] as const;

const form =
  "___prefill_addr_host:H,handshake:P,notify:P___decode_addr_host:H,handshake:P,notify:P_<32 lowercase hex digits>";

export function readRequestId(
  requestId = "",
  leg: Role | undefined,
  version: Version,
): { problems: Problem[]; embedded?: Params } {
  const address = peerAddress[leg ?? "decode"].exec(requestId)?.[1];
  if (address === undefined) {
    if (!does("moriioKeys", version)) {
      const advice = {
        is: `and before ${firstWith("moriioKeys")} the engine finds its peer nowhere else`,
        fix: `Upgrade the engine, or write the id as ${form}.`,
      };
      return { problems: [problem("request_id", requestId, "an id with both addresses", advice)] };
    }
    if (!/___(prefill|decode)_addr_/.test(requestId)) return { problems: [] };
    const advice = {
      is: "in which the engine cannot find its peer",
      fix: `Use a plain id, or the form ${form}.`,
    };
    return { problems: [problem("request_id", requestId, "a plain id, or one with both addresses", advice)] };
  }
  const written = zmqAddressParts(address);
  const problems = parts
    .filter(([part, , kind]) => !z.validate(kind.schema, written[part]))
    .map(([part, , kind]) => {
      const advice = kind.advise?.(written[part]) ?? { fix: `Write the id as ${form}.` };
      return problem(`request_id.${part}`, written[part], kind.expected, advice);
    });
  if (problems.length > 0) return { problems };
  return { problems, embedded: Object.fromEntries(parts.map(([part, key]) => [key, written[part]])) };
}
