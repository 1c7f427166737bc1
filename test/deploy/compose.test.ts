import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { expect, test } from "vitest";
import { loadServing } from "../../src/config/serving.ts";
import { settings as table } from "../../src/config/settings.ts";
import { ask } from "../support/client.ts";
import { root, startProxy } from "../support/command.ts";

function servicesOf(name, variables = {}) {
  const args = ["-f", `${root}config/compose/${name}.yaml`, "config", "--format", "json"];
  const env = { PATH: process.env.PATH, ...variables };
  return JSON.parse(execFileSync(`${root}.venvs/kubernetes/bin/docker-compose`, args, { env })).services;
}

const seconds = (duration) =>
  [...duration.matchAll(/(\d+)([ms])/g)].reduce(
    (sum, [, count, unit]) => sum + count * (unit === "m" ? 60 : 1),
    0,
  );

async function expectSound({ build, environment, stop_grace_period }) {
  const serving = await loadServing(table, [], environment);
  expect(existsSync(`${build.context}/${build.dockerfile}`)).toBe(true);
  expect(seconds(stop_grace_period)).toBeGreaterThan(
    serving.settings.shutdown_delay + serving.settings.drain_timeout,
  );
  return serving;
}

test("the demo's service serves its status page with the password that the file gives", async ({
  onTestFinished,
}) => {
  const { proxy } = servicesOf("demo");
  await expectSound(proxy);
  const demo = await startProxy([...proxy.command, "--admin-host", "127.0.0.1", "--admin-port", "0"], {
    env: proxy.environment,
  });
  onTestFinished(demo.kill);
  const { url } = demo.log().find(({ msg }) => msg === "admin listening");
  const headers = { authorization: `Basic ${btoa("me:demo")}` };
  expect((await ask(url, undefined, { path: "/", headers })).status).toBe(200);
});

test.for([
  ["mooncake", "VLLM_HOST_IP"],
  ["nixl", "VLLM_NIXL_SIDE_CHANNEL_HOST"],
])("%s engines advertise, in %s, the address at which the proxy calls them", async ([name, variable]) => {
  for (const hosts of [{}, { PREFILL_IP: "192.0.2.10", DECODE_IP: "192.0.2.20" }]) {
    const services = servicesOf(name, { MODEL: "model", ...hosts });
    const [{ listings, connector }] = (await expectSound(services.proxy)).pools;
    expect([connector.name, listings.length]).toEqual([name, 2]);
    for (const { role, entry } of listings) {
      const { command, environment } = services[role];
      const flags = Object.fromEntries(command.map((word) => word.split("=")));
      const host = hosts[`${role.toUpperCase()}_IP`] ?? "127.0.0.1";
      expect([entry.url, flags["--host"], environment[variable]]).toEqual([
        `http://${host}:${flags["--port"]}`,
        host,
        host,
      ]);
      expect(JSON.parse(flags["--kv-transfer-config"]).kv_role).toBe(
        role === "prefill" ? "kv_producer" : "kv_consumer",
      );
    }
  }
});
