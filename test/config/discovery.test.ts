import { expect } from "vitest";
import { loadCluster } from "../../src/config/cluster.ts";
import { loadServing } from "../../src/config/serving.ts";
import { settings as table } from "../../src/config/settings.ts";
import { test } from "../support/stack.ts";

const load = (line, environment = {}) => loadServing(table, line.split(" ").filter(Boolean), environment);

test.for([
  "--admin-port 1",
  "--admin-port 1 --admin-host :: --admin-token t",
  "--connector moriio --registration-port 1 --registration-allow 192.0.2.0/24 --registration-allow ::1",
  "--prefill-dns p:1 9000 --decode-selector app=vllm,role!=prefill",
])("%s may start with no engines", async (line) => {
  expect((await load(line)).pools[0].listings).toEqual([]);
});

test.for([
  ["--prefill-dns p:1", "There is no decode engine"],
  ["--admin-port 1 --admin-host 0.0.0.0", "Require a token with --admin-token"],
  ["--admin-port 1 --admin-token hünter2", /^--admin-token is not a string[^ü]*$/],
  ["--registration-port 1", "set the connector to moriio or p2p-nccl"],
  ["--connector moriio --registration-port 1 --registration-allow 192.0.2.0/33", "such as 192.0.2.0/24"],
  ["--admin-port 1 --decode-dns d:1 name=d", "--decode-dns d:1: name describes one engine"],
  ["--admin-port 1 --decode-dns d:1 remote_notify_port=1", "not used by the mooncake connector"],
  ["--admin-port 1 --decode-dns 8020", "a port alone"],
  ["--admin-port 1 --decode-selector {role:decode}", "a label selector such as"],
  ["--admin-port 1 --namespace ../x", "a namespace's name"],
])("%s is a mistake", ([line, message]) => expect(load(line)).rejects.toThrow(message));

test("an empty admin token is a mistake, and a Service's variable is not a port", async () => {
  await expect(load("--admin-port 1", { PD_PROXY_ADMIN_TOKEN: "" })).rejects.toThrow(
    "PD_PROXY_ADMIN_TOKEN is not",
  );
  await expect(load("", { PD_PROXY_ADMIN_PORT: "tcp://192.0.2.1:80" })).rejects.toThrow(
    "There is no prefill",
  );
});

test("outside a pod the API server must be named, and gets no service account's token", async () => {
  const { settings } = await load("--admin-port 1");
  expect(() => loadCluster(settings, {})).toThrow("--kubernetes-api");
  const named = (await load("--admin-port 1 --kubernetes-api 127.0.0.1:8001")).settings;
  expect(loadCluster(named, { KUBERNETES_SERVICE_HOST: "192.0.2.1" })).toEqual({
    url: "http://127.0.0.1:8001",
    namespace: "default",
  });
});
