// Replicas that follow one scheduler, and what they do without it.

import { encode } from "@msgpack/msgpack";
import { describe, expect } from "vitest";
import { Dealer } from "zeromq";
import { answerTo } from "../../src/simulator/model.ts";
import { messageOf } from "../discovery/messages.ts";
import { expectAnswer, startWatched } from "../discovery/support.ts";
import { startLink } from "../kubernetes/cluster.ts";
import { ask, chat, open } from "../support/client.ts";
import { freePort, root, startProxy, until } from "../support/command.ts";
import { test as base, startEngine } from "../support/stack.ts";

const token = ["--admin-token", "sesame"];
const headers = { authorization: "Bearer sesame" };
const story = (theme, length = 400) => chat(`${theme} `.repeat(length), { stream: true });
const prefillOf = async ({ url }, body) => (await ask(url, body)).headers["x-pd-prefill"];
const follows = (replica) => until(async () => (await replica.metric("scheduler_state", "following")) === 1);

const test = base.extend({
  fleet: ({ own }, use) =>
    use(
      async ({
        connector = "nixl",
        prefills = 2,
        decodes = 1,
        flags = [],
        checksLinks = false,
        ...options
      } = {}) => {
        const ofRole = (role, length) =>
          Promise.all(Array.from({ length }, () => own(startEngine({ connector, role, ...options[role] }))));
        const engines = {
          prefill: await ofRole("prefill", prefills),
          decode: await ofRole("decode", decodes),
        };
        const listed = (except) =>
          Object.entries(engines).flatMap(([role, all]) =>
            all.flatMap((each, at) =>
              each === except ? [] : [`--${role}`, ...each.words, `name=${role}-${at}`],
            ),
          );
        const common = ["--connector", connector, ...token, ...flags];
        const port = await freePort();
        const startScheduler = async (more = []) => {
          const args = [...common, ...listed(), "--admin-port", String(port), ...more];
          const scheduler = await own(startProxy(args, { checksLinks }));
          return Object.assign(scheduler, {
            admin: (path, body) => ask(`http://127.0.0.1:${port}`, body, { path, headers }),
          });
        };
        const startFollower = ({ via = port, except = undefined, more = [] } = {}) =>
          own(
            startWatched([...common, ...listed(except), "--scheduler", `127.0.0.1:${via}`, ...more], {
              headers,
              checksLinks,
            }),
          );
        return { ...engines, port, startScheduler, startFollower };
      },
    ),
});

describe("replicas with one scheduler", () => {
  test("find each other's prefixes, and each reports its own load", async ({ fleet }) => {
    const { port, startScheduler, startFollower } = await fleet({
      prefills: 4,
      decode: { pace: { tokenMs: 5 } },
    });
    const scheduler = await startScheduler(["--scheduler", `http://127.0.0.1:${port}`]);
    const replicas = [scheduler, await startFollower(), await startFollower({ more: ["--workers", "2"] })];
    await until(async () => (await scheduler.metric("scheduler_followers")) === 2);
    const homes = [];
    for (const theme of ["one", "two", "three", "four"]) {
      const chosen = [];
      for (const replica of replicas) chosen.push(await prefillOf(replica, story(theme)));
      homes.push(...new Set(chosen));
    }
    expect(homes).toHaveLength(4);

    const stream = await open(
      replicas[1].url,
      chat("Hi", { stream: true, max_tokens: 100_000, ignore_eos: true }),
    );
    const decodeOf = async () => (await scheduler.admin("/admin/engines")).json.engines.at(-1);
    await until(async () => (await scheduler.metric("engine_load")) === 0);
    expect([await decodeOf(), await replicas[1].metric("engine_load")]).toMatchObject([
      { idle: false, load: 0 },
      1,
    ]);
    // A lease ends with the connection that took it.
    stream.body.on("error", () => {});
    await replicas[1].kill();
    await until(async () => (await decodeOf()).idle);
  });

  test("take turns as one", async ({ fleet }) => {
    const { startScheduler, startFollower } = await fleet({
      prefills: 3,
      flags: ["--policy", "round_robin"],
    });
    const replicas = [await startScheduler(), await startFollower()];
    await follows(replicas[1]);
    const chosen = [];
    for (let turn = 0; turn < 6; turn++) chosen.push(await prefillOf(replicas[turn % 2], chat()));
    expect([new Set(chosen).size, chosen.slice(3)]).toEqual([3, chosen.slice(0, 3)]);
  });

  test.for(["killed", "frozen", "cut off"])(
    "serve what they hold when it is %s",
    async (fate, { fleet, own }) => {
      const { port, startScheduler, startFollower } = await fleet({
        prefill: { slots: 1, pace: { prefillMs: 60 } },
      });
      const scheduler = await startScheduler();
      const link = await own(startLink(port));
      const follower = await startFollower({ via: link.port });
      await follows(follower);
      const [bodies, asked] = [[], []];
      // The scheduler holds requests only once it has seen that the engines queue them, which can take several bursts.
      await until(async () => {
        const burst = Array.from({ length: 80 }, (_, at) => story(`Tale ${bodies.length + at}`, 2000));
        let isAnswered = false;
        bodies.push(...burst);
        asked.push(
          Promise.all(burst.map((body) => ask(follower.url, body))).finally(() => {
            isAnswered = true;
          }),
        );
        await until(async () => isAnswered || (await follower.metric("requests_queued")) > 20);
        return !isAnswered;
      }, "held requests");
      if (fate === "cut off") link.cut();
      else scheduler.child.kill(fate === "killed" ? "SIGKILL" : "SIGSTOP");
      expect((await Promise.all(asked)).flat().map(({ text }) => text)).toEqual(
        bodies.map((body) => answerTo(body)),
      );
      await follower.says("placing requests without the scheduler");

      link.mend();
      scheduler.child.kill("SIGCONT");
      const next = fate === "killed" ? await startScheduler() : scheduler;
      await follows(follower);
      await expectAnswer(follower);
      await until(async () => (await next.admin("/admin/engines")).json.engines.every(({ idle }) => idle));
    },
  );

  test("teach a new one their open leases and their prefixes", async ({ fleet }) => {
    const { startScheduler, startFollower } = await fleet({ prefills: 6, decode: { pace: { tokenMs: 5 } } });
    const follower = await startFollower();
    const themes = ["one", "two", "three", "four"];
    const homes = [];
    for (const theme of themes) homes.push(await prefillOf(follower, story(theme)));
    const stream = await open(
      follower.url,
      chat("Hi", { stream: true, max_tokens: 100_000, ignore_eos: true }),
    );
    const scheduler = await startScheduler();
    await until(async () => !(await scheduler.admin("/admin/engines")).json.engines.at(-1).idle, "the lease");
    await until(() => scheduler.log().some(({ msg }) => msg === "prefixes learnt"), "the prefixes");
    expect(scheduler.log().find(({ msg }) => msg === "prefixes learnt").prompts).toBe(themes.length);
    for (const [at, theme] of themes.entries())
      expect(await prefillOf(scheduler, story(theme))).toBe(homes[at]);
    stream.body.on("error", () => {}).destroy();
  });

  test("keep serving where their fleets differ", async ({ fleet }) => {
    const { prefill, decode, startScheduler, startFollower } = await fleet({ decodes: 2 });
    await startScheduler();
    for (const except of [prefill[0], decode[1]]) {
      const follower = await startFollower({ except });
      await follows(follower);
      except.legs.length = 0;
      for (let turn = 0; turn < 6; turn++) await expectAnswer(follower);
      expect(except.legs).toEqual([]);
    }
  });

  test("all get an engine or a drain that is posted at one", async ({ fleet, own }) => {
    const { startScheduler, startFollower } = await fleet({ prefills: 1 });
    await startScheduler();
    const [first, second] = [await startFollower(), await startFollower()];
    const { url } = await own(startEngine({ connector: "nixl", role: "decode" }));
    await first.post({ role: "decode", url, name: "posted" });
    await second.settlesOn("name", ["prefill-0", "decode-0", "posted"]);
    await second.admin("POST", "/admin/drain", { name: "decode-0", drain: true });
    const late = await startFollower();
    for (const replica of [first, late]) await replica.settlesOn("name", ["prefill-0", false, "posted"]);
    await late.admin("POST", "/admin/drain", { name: "decode-0", drain: false });
    await late.admin("DELETE", "/admin/engines/posted");
    for (const replica of [first, second]) await replica.settlesOn("name", ["prefill-0", "decode-0"]);
  });

  test("all get an engine that registers with one, and keep it without the scheduler", async ({
    fleet,
    own,
  }) => {
    const { startScheduler, startFollower } = await fleet({ connector: "moriio", prefills: 0, decodes: 0 });
    const scheduler = await startScheduler();
    const first = await startFollower({ more: ["--registration-port", "0", "--registration-ttl", "600"] });
    const second = await startFollower();
    for (const role of ["prefill", "decode"]) {
      const socket = new Dealer({ linger: 0 });
      socket.connect(`tcp://127.0.0.1:${first.registrationPort}`);
      await own({ stop: () => socket.close() });
      await socket.send(encode(messageOf(await own(startEngine({ connector: "moriio", role })))));
    }
    await second.settlesOn("role", ["decode", "prefill"]);
    await scheduler.kill();
    await expectAnswer(second);
  });

  test("all avoid a link that the scheduler has found broken", async ({ fleet }) => {
    const { decode, startScheduler, startFollower } = await fleet({
      prefills: 1,
      decodes: 2,
      checksLinks: true,
    });
    decode[1].misbehave = ({ params }) => (params ? { kvLoad: "error" } : undefined);
    const scheduler = await startScheduler();
    const follower = await startFollower();
    const states = async () =>
      (await follower.admin("GET", "/admin/links")).json.links.map(({ state }) => state);
    await until(async () => String((await states()).sort()) === "broken,proven", "the verdicts");
    expect(await follower.metric("link_checks_total")).toBe(0);
    await scheduler.kill();
    for (let turn = 0; turn < 4; turn++)
      expect((await expectAnswer(follower)).headers["x-pd-decode"]).toBe("decode-0");
  });

  test("say why they cannot follow, and serve all the same", async ({ fleet }) => {
    const { prefill, startScheduler, startFollower } = await fleet();
    await startScheduler();
    const follower = await startFollower();
    for (const [options, reason] of [
      [{ more: ["--admin-token", "wrong"] }, "another --admin-token"],
      [{ via: prefill[0].ports.http }, "without the scheduler, because"],
      [{ via: new URL(follower.adminUrl).port }, "it is not the scheduler"],
    ]) {
      const replica = await startFollower(options);
      await replica.says(reason);
      await expectAnswer(replica);
    }
  });

  test("follow over TLS, by the certificate that they share", async ({ fleet }) => {
    const tls = ["cert", "key"].flatMap((name) => [`--tls-${name}`, `${root}test/config/tls/${name}.pem`]);
    const { port, startScheduler, startFollower } = await fleet({ flags: tls });
    await startScheduler(["--admin-host", "0.0.0.0"]);
    const follower = await startFollower({ more: ["--scheduler", `https://127.0.0.2:${port}`] });
    await follower.says("following the scheduler");
  });
});
