// Checks a leg against what its engine's release asks of it.

import type { Problem } from "../../faults/problem.ts";
import type { ReleaseRule } from "../connector.ts";
import type { Role, Version } from "../peer.ts";
import { does, firstWith } from "../releases.ts";
import type { Params } from "./parse.ts";
import { checkKeys, type Verdict } from "./table.ts";

/** Where the release is unknown, the engine may be one that can use the leg, so a broken rule is a warning. */
export function checkRelease(
  rules: readonly ReleaseRule[] = [],
  params: Params,
  leg: Role | undefined,
  version: Version,
): Verdict {
  const [problems, warnings]: [Problem[], Problem[]] = [[], []];
  for (const { leg: itsLeg, keys, holds, behaviour, onlyWarns } of rules) {
    if (itsLeg !== leg || (version && does(behaviour, version) !== (holds === "from"))) continue;
    const note = ` This applies ${holds} ${firstWith(behaviour)}.`;
    const found = checkKeys(keys, params).map((each) => ({ ...each, message: each.message + note }));
    (version && !onlyWarns ? problems : warnings).push(...found);
  }
  return { problems, warnings };
}
