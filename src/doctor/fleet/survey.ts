// Checks a fleet's links once: all of them in a small fleet, and two for each engine in a large one.

import type { Engine } from "../../fleet/engine.ts";
import type { Link } from "../../fleet/links.ts";
import { type Finding, finding } from "../finding.ts";
import { type Checked, LinkCheck } from "../links/check.ts";
import type { ProbeDeps } from "../probe-request.ts";

const mostLinks = 64;
// A failed check can leak blocks, and two show that the fault is the engine's.
const mostFailures = 2;

export type Pair = Pick<Link, "prefill" | "decode">;

export async function survey(
  deps: ProbeDeps,
  pairs: readonly Pair[],
  budgetMs: number,
  progress: (line: string) => void,
): Promise<Map<Link, Checked>> {
  const { links } = deps.pool;
  const results = new Map<Link, Checked>();
  const stuck = new Set<Engine>();
  const isHopeless = (engine: Engine) => {
    const states = links.of(engine).flatMap(({ verdict }) => verdict?.state ?? []);
    return (
      stuck.has(engine) || (states.length >= mostFailures && states.every((state) => state === "broken"))
    );
  };
  const decodes = [...new Set(pairs.map(({ decode }) => decode))];
  const prefillCount = new Set(pairs.map(({ prefill }) => prefill)).size;
  const share = pairs.length <= mostLinks ? prefillCount : 2 * Math.ceil(prefillCount / decodes.length);
  const lastStart = performance.now() + budgetMs;

  await Promise.all(
    decodes.map(async (decode, index) => {
      const partners = pairs.filter((pair) => pair.decode === decode).map(({ prefill }) => prefill);
      const first = (index * Math.ceil(prefillCount / decodes.length)) % partners.length;
      for (const prefill of [...partners.slice(first), ...partners.slice(0, first)].slice(0, share)) {
        if (isHopeless(decode) || performance.now() > lastStart) return;
        if (stuck.has(prefill)) continue;
        const link = links.between(prefill, decode);
        const check = new LinkCheck(deps, link, budgetMs);
        const result = (await check.vetDecode()) ?? (await check.run());
        if (result.silent) stuck.add(link[result.silent]);
        links.record(link, result);
        results.set(link, result);
        progress(`${link.name}: ${result.state}`);
      }
    }),
  );
  return results;
}

export function linkFindings(
  { name, prefill }: Link,
  { state, evidence, fault, failure, silent }: Checked,
): Finding[] {
  if (fault) return [finding(fault.code, fault.facts, { engine: name, evidence, severity: "error" })];
  if (state === "proven") return [];
  const said = failure?.fault?.code === "engine_failed" ? [failure.fault.message] : evidence;
  if (failure?.engine === prefill)
    return [finding("prefill_reply_unusable", {}, { engine: prefill.name, evidence: said })];
  // An engine that serves no small request is at fault, whatever its link does.
  return [
    finding(
      "link_unverified",
      {},
      { engine: name, evidence: said, ...((failure || silent) && { severity: "error" }) },
    ),
  ];
}
