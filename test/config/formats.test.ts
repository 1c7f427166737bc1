// A file that users saved for one release starts every later one, and means the same.

import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { Agent, request } from "undici";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { loadSettings } from "../../src/config/load.ts";
import { loadServing } from "../../src/config/serving.ts";
import { settings as table } from "../../src/config/settings.ts";
import { launch, root, until } from "../support/command.ts";

const folder = `${root}test/config/formats`;
// The files name this address alone, and these ports on it.
const host = "127.0.0.13";
const peers = [6443, 8010, 8011, 8020, 8998].map((port) => ({
  port,
  server: createServer((_request, response) => response.writeHead(503).end()),
}));

beforeAll(() => Promise.all(peers.map(({ port, server }) => once(server.listen(port, host), "listening"))));
afterAll(() => {
  for (const { server } of peers) server.close().closeAllConnections();
});

const settingsIn = async (file) =>
  (await loadSettings(table, ["--config", `${folder}/${file}`], {}, ["pools", "keys"])).settings;

test.for(readdirSync(folder))("%s starts the command", async (file) => {
  const { tls_cert, port } = await settingsIn(file);
  const run = launch(["--config", `${folder}/${file}`]);
  const { child, exited } = run;
  onTestFinished(() => child.kill("SIGKILL") && exited);
  const dispatcher = new Agent({ connect: { ca: tls_cert && readFileSync(tls_cert) } });
  const health = await until(() => {
    expect(child.exitCode, run.stderr).toBeNull();
    return request(`${tls_cert ? "https" : "http"}://${host}:${port}/health`, { dispatcher }).catch(() => {});
  });
  expect(health.statusCode).toBe(200);
});

test("format 1 keeps its meaning", async () => {
  expect(await settingsIn("v1.yaml")).toMatchObject({
    prefill: [{ name: "p", remote_hosts: ["127.0.0.13", "127.0.0.14"], dp_size_local: 2 }],
    decode: [{ drain: true }],
    queue_timeout: 1,
    prefill_timeout: 600,
    idle_timeout: Number.POSITIVE_INFINITY,
    heartbeat_interval: 0.5,
    max_held_bytes: 2 ** 30,
    api_key: ["one", "two"],
    cors_origin: ["https://app.example"],
    tls_key: `${root}test/config/tls/key.pem`,
  });
  expect(await settingsIn("v1-discovery.yaml")).toMatchObject({
    connector: "mooncake",
    prefill_dns: [{ bootstrap_port: 8998 }],
    decode_selector: "app=vllm,role=decode",
    dns_interval: 2,
  });
  const { pools } = await loadServing(table, ["--config", `${folder}/v1-pools.yaml`], {});
  expect(pools[1].settings.kv_hold_timeout).toBeUndefined();
  expect(pools).toMatchObject([
    { label: undefined, connector: { name: "mooncake" }, settings: { kv_hold_timeout: 100 } },
    {
      label: "large",
      connector: { name: "nixl" },
      settings: { policy: "least_load" },
    },
    {
      label: "small",
      roles: ["plain"],
      listings: [{ entry: { name: "s0" } }],
      settings: { engines_dns: [{}] },
    },
  ]);
  expect(await settingsIn("v1-scripts.json")).toMatchObject({ prefiller_ports: [8010], workers: 1 });
});
