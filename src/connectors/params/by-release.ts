// Checks a leg against what its engine's release asks of it.

import type { Problem } from "../../faults/problem.ts";
import type { ReleaseRule } from "../connector.ts";
import type { Role, Version } from "../peer.ts";
import { type BehaviourName, does, firstWith } from "../releases.ts";
import { flatBlockIds, groupedBlockIds, type Kind } from "./kinds.ts";
import type { Params } from "./parse.ts";
import { checkKeys, required, type Verdict } from "./table.ts";

/** A decode engine reads block ids only in the shape in which its own release writes them. */
export function blockIdRules(groups: BehaviourName): ReleaseRule[] {
  const keysOf = (kind: Kind) => ({
    remote_block_ids: required(kind, "the value in the prefill engine's reply"),
  });
  return [
    { leg: "decode", holds: "from", behaviour: groups, keys: keysOf(groupedBlockIds) },
    { leg: "decode", holds: "before", behaviour: groups, keys: keysOf(flatBlockIds) },
  ];
}

/** Where the release is unknown, the engine may be one that can use the leg, so a broken rule is a warning. */
export function checkRelease(
  rules: readonly ReleaseRule[] = [],
  params: Params,
  leg: Role | undefined,
  version: Version,
): Verdict {
  const [problems, warnings]: [Problem[], Problem[]] = [[], []];
  for (const { leg: itsLeg, keys, holds, behaviour, onlyWarns } of rules) {
    if (itsLeg !== leg || does(behaviour, version) !== (holds === "from")) continue;
    const note = ` This applies ${holds} ${firstWith(behaviour)}.`;
    const found = checkKeys(keys, params).map((each) => ({ ...each, message: each.message + note }));
    (version && !onlyWarns ? problems : warnings).push(...found);
  }
  return { problems, warnings };
}
