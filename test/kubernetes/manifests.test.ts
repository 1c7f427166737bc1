import { expect } from "vitest";
import { expectAnswer, startWatched, tempFile } from "../discovery/support.ts";
import { root } from "../support/command.ts";
import { startEngine, test } from "../support/stack.ts";
import { startCluster } from "./cluster.ts";

test("the manifests apply, and the proxy finds its engines with their arguments and their account", async ({
  own,
}) => {
  const cluster = await own(startCluster());
  const { call, kubectl } = cluster;
  await cluster.startApi();
  const labels = { "pod-security.kubernetes.io/warn": "restricted" };
  await call("POST", "/api/v1/namespaces", { metadata: { name: "llm", labels } });
  const applied = await kubectl(`apply --validate=strict --warnings-as-errors -f ${root}config/kubernetes`);
  expect(applied.stdout.match(/created/g), applied.stderr).toHaveLength(6);
  expect([applied.code, applied.stderr]).toEqual([0, ""]);

  const get = async (kind) => JSON.parse((await kubectl(`get ${kind} pd-proxy -o json`)).stdout).spec;
  const { metadata, spec } = (await get("deployment")).template;
  expect((await get("service")).selector).toEqual(metadata.labels);
  expect((await get("pdb")).selector.matchLabels).toEqual(metadata.labels);
  const [{ args, startupProbe, readinessProbe, livenessProbe }] = spec.containers;
  const seconds = (flag) => Number(args.find((word) => word.startsWith(flag)).split("=")[1]);
  expect(spec.terminationGracePeriodSeconds).toBeGreaterThan(
    seconds("--shutdown-delay") + seconds("--drain-timeout"),
  );

  for (const role of ["prefill", "decode"])
    await cluster.addPod(role, await own(startEngine({ connector: "nixl", role })));
  const token = (await kubectl(`create token ${spec.serviceAccountName}`)).stdout;
  const mounted = [
    "--namespace",
    "llm",
    "--kubernetes-token-file",
    tempFile("token", token),
    "--kubernetes-ca",
    cluster.ca,
  ];
  const [{ name: tokenVariable }] = spec.containers[0].env;
  const env = {
    KUBERNETES_SERVICE_HOST: "127.0.0.1",
    KUBERNETES_SERVICE_PORT: String(cluster.port),
    [tokenVariable]: "sesame",
  };
  const proxy = await own(
    startWatched([...args, ...mounted], { env, headers: { authorization: "Bearer sesame" } }),
  );
  await proxy.says("this replica is the scheduler");
  await proxy.settlesOn("name", ["prefill", "decode"], 30_000);
  await expectAnswer(proxy);
  for (const { httpGet } of [startupProbe, readinessProbe, livenessProbe])
    expect((await fetch(proxy.url + httpGet.path)).status).toBe(200);

  const may = async (action) =>
    (await kubectl(`auth can-i ${action} --as system:serviceaccount:llm:pd-proxy`)).stdout;
  expect(await may("watch pods")).toBe("yes");
  for (const action of [
    "list secrets",
    "delete pods",
    "patch pods",
    "list pods -n default",
    "update leases/other",
  ])
    expect(await may(action), action).toBe("no");
});
