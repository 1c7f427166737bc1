// How MoRIIO's ranks, nodes and ports must fit together.

import { type Problem, problem } from "../../faults/problem.ts";
import type { TransferMode } from "../deployment.ts";
import type { Params } from "../params/parse.ts";
import { pathOf, type Verdict } from "../params/table.ts";
import type { Role } from "../peer.ts";

interface Layout {
  readonly remote_handshake_port?: number | string;
  readonly remote_notify_port?: number | string;
  readonly tp_size?: number;
  readonly remote_tp_size?: number;
  readonly remote_dp_size?: number;
  readonly remote_dp_size_local?: number;
  readonly remote_dp_rank?: number;
  readonly remote_hosts?: readonly string[];
}

/** An operator's settings and a caller's address must be exact. A leg needs only what its engine uses. */
export function checkLayout(params: Params, mode: TransferMode, leg?: Role): Verdict {
  const [problems, warnings]: [Problem[], Problem[]] = [[], []];
  if (mode === "read" && leg === "prefill") return { problems, warnings };
  const layout = params as Layout;
  const { remote_dp_size: ranks = 1, remote_dp_rank: rank = 0, remote_hosts: hosts } = layout;
  const ranksPerNode = layout.remote_dp_size_local || ranks;
  const tpSize = layout.remote_tp_size ?? layout.tp_size;
  const report = (key: keyof Layout, expected: string, fix: string, isUsable = false) =>
    (leg && isUsable ? warnings : problems).push(problem(pathOf(key), layout[key], expected, { fix }));

  if (rank >= ranks) {
    // Only a reader looks the rank up among those that it has shaken hands with.
    const fix = "Ranks count from 0: lower it, or raise remote_dp_size.";
    report("remote_dp_rank", `below remote_dp_size, ${ranks}`, fix, mode === "write");
  }
  if (ranks > 1 && tpSize === undefined) {
    const fix = "Add the engine's tensor-parallel size: without it every rank resolves to rank 0's port.";
    report("tp_size", "a size, as remote_dp_size is over 1", fix);
  }
  if (layout.tp_size !== undefined && layout.tp_size !== tpSize) {
    report("remote_tp_size", `equal to tp_size, ${layout.tp_size}`, "Send only one of the two.", true);
  }
  const nodes = ranks / ranksPerNode;
  if (!Number.isInteger(nodes)) {
    const fix = "Set it to the ranks on each node.";
    report("remote_dp_size_local", `a divisor of remote_dp_size, ${ranks}`, fix, true);
  } else if ((hosts?.length ?? 1) !== nodes) {
    // Without a list, an engine takes the one in its own configuration, or else dials remote_host.
    report(
      "remote_hosts",
      `${nodes} host(s), for ${ranks} rank(s) at ${ranksPerNode} per node`,
      "List one host per node, so that hosts × remote_dp_size_local = remote_dp_size.",
      !hosts || hosts.length > nodes,
    );
  }

  // Each worker on a node listens on the base port plus its own offset.
  const workers = ranksPerNode * (tpSize ?? 1);
  for (const key of ["remote_handshake_port", "remote_notify_port"] as const) {
    if (Number(layout[key]) + workers <= 65536) continue;
    report(
      key,
      `at most ${65536 - workers}, as ${workers} workers each add an offset`,
      "Use a lower base port.",
    );
  }
  if (Number(layout.remote_handshake_port) === Number(layout.remote_notify_port)) {
    report("remote_notify_port", "different from remote_handshake_port", "Use the engine's notify_port.");
  }
  return { problems, warnings };
}
