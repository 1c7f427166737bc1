// Runs one scenario with the defaults and, if a request fails, with no safeguards to compare.

import { setTimeout as sleep } from "node:timers/promises";
import { startRig } from "./rig.ts";
import type { Scenario } from "./scenario.ts";

const unguarded = [
  ...["--policy", "round_robin", "--skip-link-checks", "--max-queued", "10000000"],
  ...["queue", "prefill", "first-token", "idle", "request"].flatMap((name) => [`--${name}-timeout`, "none"]),
];

const upsets = {
  none() {},
  stall: (engine, ms) => engine.stall(ms),
  async pause({ core }, ms) {
    core.pause();
    await sleep(ms);
    core.resume();
  },
  async restart(engine, ms) {
    engine.kill();
    // A Mooncake worker takes a new port at each start.
    delete engine.ports.worker;
    await sleep(ms);
    await engine.start();
  },
  async "failed check"(engine) {
    engine.healthStatus = 503;
    await sleep(600);
    engine.healthStatus = 200;
  },
};

async function play({ variant, engines, requests, upset, limitMs }: Scenario, flags: string[]) {
  const rig = await startRig(variant, engines, flags);
  const upsetting = sleep(upset.atMs).then(() => upsets[upset.kind](rig.engines[upset.engine], upset.forMs));
  const outcomes = await Promise.all(
    requests.map(async ({ body, atMs, leaveAfterMs }) => {
      await sleep(atMs);
      return rig.outcomeOf(body, { leaveAfterMs, limitMs });
    }),
  );
  await upsetting;
  await rig.stop();
  const isFalse = ({ msg, engine, state }) =>
    state === "broken" ||
    (msg.startsWith("engine is out") && (upset.kind === "none" || engine !== `engine-${upset.engine}`));
  return {
    outcomes,
    falseVerdicts: rig.proxy
      .log()
      .filter(isFalse)
      .map(({ msg, evidence }) => `${msg} ${evidence ?? ""}`),
    crashes: rig.engines.flatMap(({ crashes }) => crashes),
    log: rig.proxy.lines,
  };
}

export async function runBurst(scenario: Scenario) {
  const { outcomes, falseVerdicts, crashes, log } = await play(scenario, []);
  const count = (outcome: string) => outcomes.filter((each) => each === outcome).length;
  // A stream dies with its engine under any policy, and which streams are on it depends on the policy.
  const { kind, engine } = scenario.upset;
  const isKilled = (outcome) =>
    outcome === "cut" && kind === "restart" && scenario.engines[engine].role === "decode";
  const isFailure = (outcome) => outcome !== "served" && outcome !== "left" && !isKilled(outcome);
  const reference = outcomes.some(isFailure) ? (await play(scenario, unguarded)).outcomes : [];
  const lost = outcomes.filter((outcome, at) => isFailure(outcome) && reference[at] === "served");
  return {
    counts: {
      requests: outcomes.length,
      served: count("served"),
      left: count("left"),
      "died with an engine": outcomes.filter(isKilled).length,
      "failed both ways": outcomes.filter(isFailure).length - lost.length,
      lost: lost.length,
      wrong: count("wrong"),
      "false verdicts": falseVerdicts.length,
      crashes: crashes.length,
    },
    troubles: [...new Set([...outcomes.filter(isFailure), ...falseVerdicts, ...crashes])],
    log,
  };
}
