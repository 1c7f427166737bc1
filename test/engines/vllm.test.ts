import { describe } from "vitest";
import { support } from "../../src/connectors/releases.ts";
import { vllmConnectors } from "./vllm-connectors.ts";
import { vllmSuite } from "./vllm-suite.ts";

const releases = new Set(
  vllmConnectors.flatMap(({ connector }) => support[connector].tested.map((each) => each.join("."))),
);

describe.for([...releases].sort())("vLLM %s", (release) => vllmSuite(release.split(".").map(Number)));
