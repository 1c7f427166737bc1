import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { parse } from "yaml";
import { startWatched } from "../discovery/support.ts";
import { ask, chat } from "../support/client.ts";
import { freePort, launch, root, runToEnd, until } from "../support/command.ts";
import { replyWith } from "../support/injected-faults.ts";
import { startEngine, test } from "../support/stack.ts";

const folder = `${root}config/monitoring`;
const read = (name) => readFileSync(`${folder}/${name}`, "utf8");
const promtool = (args, input = "") => runToEnd(args, { command: ["promtool"], input });
const patienceMs = 60_000;

async function startPrometheus(target) {
  const data = mkdtempSync(`${tmpdir()}/pd-proxy-prometheus-`);
  const config = read("prometheus.yaml").replaceAll("15s", "500ms").replace("127.0.0.1:8000", target);
  writeFileSync(`${data}/prometheus.yaml`, config);
  writeFileSync(`${data}/alerts.yaml`, read("alerts.yaml"));
  const address = `127.0.0.1:${await freePort()}`;
  const flags = [
    `--config.file=${data}/prometheus.yaml`,
    `--storage.tsdb.path=${data}`,
    `--web.listen-address=${address}`,
  ];
  const { child, exited } = launch(flags, { command: ["prometheus"] });
  await until(
    () =>
      fetch(`http://${address}/-/ready`).then(
        ({ ok }) => ok,
        () => false,
      ),
    "Prometheus",
    patienceMs,
  );
  return {
    async query(query) {
      const reply = await (
        await fetch(`http://${address}/api/v1/query?${new URLSearchParams({ query })}`)
      ).json();
      expect(reply.error, query).toBeUndefined();
      return reply.data.result.filter(({ value }) => value[1] !== "NaN");
    },
    async stop() {
      child.kill("SIGKILL");
      await exited;
      rmSync(data, { recursive: true });
    },
  };
}

test("promtool accepts the configuration, and each alert fires when it should", async () => {
  expect(await promtool(["check", "config", `${folder}/prometheus.yaml`])).toMatchObject({ code: 0 });
  const cases = `${root}test/monitoring/alerts.yaml`;
  const { code, stdout, stderr } = await promtool(["test", "rules", cases]);
  expect(code, stdout + stderr).toBe(0);
  for (const { alert } of parse(read("alerts.yaml")).groups[0].rules)
    expect(readFileSync(cases, "utf8")).toContain(alert);
});

test("against the demo, the metrics pass promtool and every query of the dashboard has an answer", async ({
  own,
}) => {
  const flags = ["--connector", "nixl", "--policy", "round_robin", "--traffic", "10"];
  const demo = await own(startWatched(["demo", ...flags], { checksLinks: true }));
  const prometheus = await own(startPrometheus(new URL(demo.url).host));
  // The panels of trouble have no series until there has been some.
  const failing = await own(startEngine({ connector: "nixl", role: "decode" }));
  failing.misbehave = () => replyWith(503, {});
  await demo.post({ role: "decode", url: failing.url, name: "failing" });
  await until(
    async () =>
      (await ask(demo.url, chat("Hi", { prompt_logprobs: 0 }))) && demo.metric("leg_failures_total"),
  );

  const queries = JSON.parse(read("dashboard.json")).panels.flatMap(({ targets }) =>
    targets.map(({ expr }) => expr.replaceAll("$instance", ".*").replaceAll("$__rate_interval", "1m")),
  );
  const answers = async (query) => (await sleep(20).then(() => prometheus.query(query))).length > 0;
  for (const query of queries) await until(() => answers(query), query, patienceMs);

  const metrics = await (await fetch(`${demo.url}/metrics`)).text();
  for (const [name] of (read("alerts.yaml") + read("dashboard.json")).matchAll(/pd_proxy_\w+/g))
    expect(metrics).toMatch(new RegExp(`^${name}[{ ]`, "m"));
  const linted = await promtool(["check", "metrics"], metrics);
  expect([linted.code, linted.stderr]).toEqual([0, ""]);

  failing.kill();
  await until(
    () => answers('ALERTS{alertname="PdProxyEngineOut", engine="failing"}'),
    "an alert",
    patienceMs,
  );
  expect(await prometheus.query('ALERTS{alertname=~"PdProxyDown|PdProxyRoleMissing"}')).toEqual([]);
});
