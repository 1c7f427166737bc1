// A transfer's states, and what they allow of its decode leg, on a virtual clock.

import { describe, expect, test } from "vitest";
import { createConnector } from "../../src/connectors/registry.ts";
import { KvFetch } from "../../src/exchange/kv-fetch.ts";
import { KvHold } from "../../src/exchange/kv-hold.ts";
import { Transfer } from "../../src/exchange/transfer.ts";
import { Links } from "../../src/fleet/links.ts";
import { engineOf, gone } from "../placement/rig.ts";
import { VirtualClock } from "../support/virtual-clock.ts";

const holdMs = 10_000;

const ways = {
  prefilling: [],
  awaited: ["offer"],
  pinned: ["prefill"],
  offered: ["prefill", "offer"],
  releasing: ["prefill", "release"],
  fetched: ["prefill", "offer", "fetch"],
  released: ["prefill", "release", "fetch"],
  empty: ["make none"],
  lost: ["end"],
};

function transferIn(state, name = "nixl") {
  const clock = new VirtualClock();
  const connector = createConnector(name);
  const [holder, decode] = ["prefill", "decode"].map((role) => engineOf(role, 0, { clock }));
  const hold = new KvHold({ ...connector.kv.hold(undefined), ms: holdMs });
  const transfer = new Transfer(clock, hold, holder, connector.kv.receiver === "pushed" ? decode : undefined);
  const on = (event) => {
    if (event === "prefill") hold.start(clock.now(), clock.now());
    return transfer.on(event);
  };
  for (const event of ways[state]) on(event);
  const fetch = new KvFetch({
    pool: { connector, links: new Links(false) },
    transfer,
    rank: decode.ranks[0],
  });
  return { clock, holder, decode, transfer, on, fetch };
}

const events = ["prefill", "make none", "offer", "release", "decline", "fetch", "expire", "end"];
const _ = "throws";
// biome-ignore format: a table
const table = {
  prefilling: ["pinned",  "empty", "awaited", _,           _,            _,          _,      "lost"],
  awaited:    ["offered", "empty", _,         _,           "prefilling", "fetched",  _,      "lost"],
  pinned:     [_,         _,       "offered", "releasing", _,            _,          "lost", "lost"],
  offered:    [_,         _,       _,         _,           "pinned",     "fetched",  _,      "lost"],
  releasing:  [_,         _,       _,         _,           "pinned",     "released", _,      "lost"],
  ...Object.fromEntries(["fetched", "released", "empty", "lost"].map((last) => [last, events.map(() => last)])),
};

test.each(Object.entries(table).flatMap(([from, row]) => row.map((to, at) => [from, events[at], to])))(
  "%s, then %s: %s",
  (from, event, to) => {
    const { transfer, on } = transferIn(from);
    expect(transfer.state).toBe(from);
    if (to === _) expect(() => on(event)).toThrow(`${from} cannot ${event}`);
    else expect([on(event), transfer.state]).toEqual([to, to]);
  },
);

describe.each([
  ["nine tenths of its hold pass", "nixl", ({ clock }) => clock.run(0.9 * holdMs + 1), "expired"],
  ["its prefill engine ends", "nixl", ({ holder }) => holder.health.checkEnded(gone), "lost"],
  ["its prefill engine restarts unseen", "mooncake", ({ holder }) => holder.health.restartSeen(), "lost"],
  [
    "the engine that it was pushed to ends",
    "p2p-nccl",
    ({ decode }) => decode.health.checkEnded(gone),
    "lost",
  ],
])("when %s", (_what, connector, happen, kind) => {
  test("pinned KV is lost", () => {
    const rig = transferIn("pinned", connector);
    happen(rig);
    expect([rig.on("offer"), rig.fetch.whyNotSend().kind]).toEqual(["lost", kind]);
  });

  test.each(["offered", "releasing"])("KV that is %s is lost once its leg declines it", (state) => {
    const rig = transferIn(state, connector);
    happen(rig);
    expect(rig.transfer.state).toBe(state);
    rig.on("decline");
    expect(rig.transfer.state).toBe("lost");
  });
});

test.each([
  ["a long prefill", "prefilling", ({ clock }) => clock.run(5 * holdMs)],
  ["a restart before the prefill", "prefilling", ({ holder }) => holder.health.restartSeen()],
  ["most of the hold", "pinned", ({ clock }) => clock.run(0.9 * holdMs)],
  [
    "a failed health check",
    "pinned",
    ({ holder }) => holder.health.checkEnded({ kind: "unfit", reason: "" }),
  ],
  ["the end of a decode engine that only pulls", "pinned", ({ decode }) => decode.health.checkEnded(gone)],
])("%s takes nothing from the KV", (_what, state, happen) => {
  const rig = transferIn(state);
  happen(rig);
  if (state === "prefilling") rig.on("prefill");
  expect([rig.transfer.state, rig.fetch.whyNotSend()]).toEqual(["pinned", undefined]);
});

test.each([
  ["nixl", "expired"],
  ["ascend", "expired"],
  ["mooncake", undefined],
  ["sglang", undefined],
])("under %s, an answer that begins after the hold is %s", (connector, kind) => {
  const { clock, fetch } = transferIn("offered", connector);
  clock.run(holdMs);
  expect(fetch.whyNotRelay(clock.now())?.kind).toBe(kind);
});

test.each([
  ["under a connector that is not fragile", "nixl", "offered", () => {}, true],
  ["while its KV is pinned", "mooncake", "offered", ({ clock }) => clock.run(holdMs - 1), false],
  ["once the hold has run out", "mooncake", "offered", ({ clock }) => clock.run(holdMs), true],
  [
    "while its prefill runs, however long",
    "mooncake",
    "awaited",
    ({ clock }) => clock.run(5 * holdMs),
    false,
  ],
  ["if its prefill made no KV", "mooncake", "awaited", ({ on }) => on("make none"), true],
  [
    "while its prefill engine winds down",
    "mooncake",
    "offered",
    ({ holder }) => holder.health.checkEnded(gone),
    false,
  ],
  [
    "once its prefill engine has restarted",
    "mooncake",
    "offered",
    ({ holder }) => holder.health.restartSeen(),
    true,
  ],
  [
    "if its prefill engine restarted before the legs were sent",
    "mooncake",
    "prefilling",
    ({ holder, on }) => [holder.health.restartSeen(), on("offer")],
    false,
  ],
  [
    "once its engine is known to have scheduled it",
    "mooncake",
    "offered",
    ({ transfer, fetch }) => [Object.assign(transfer.hold, { acceptedAt: 5 }), fetch.noteScheduled(5)],
    true,
  ],
])("whether a decode leg may be closed %s", (_when, connector, state, happen, isSafe) => {
  const rig = transferIn(state, connector);
  happen(rig);
  expect(rig.fetch.forbidsClosing({ sentAt: 0, isStreamed: true }, rig.clock.now())).toBe(!isSafe);
});
