// The words by which each fault shows in a log. They are matched as substrings, whatever the line's prefix.

import type { Fragments } from "./fragments/meaning.ts";
import { mooncakeFragments } from "./fragments/mooncake.ts";
import { moriFragments } from "./fragments/mori.ts";
import { nixlFragments } from "./fragments/nixl.ts";
import { sglangFragments } from "./fragments/sglang.ts";
import { systemFragments } from "./fragments/system.ts";
import { vllmFragments } from "./fragments/vllm.ts";

export const fragments: Fragments = {
  ...systemFragments,
  ...mooncakeFragments,
  ...nixlFragments,
  ...moriFragments,
  ...vllmFragments,
  ...sglangFragments,
};
