import { expect } from "vitest";
import { expectAnswer, keepBusy, startWatched } from "../discovery/support.ts";
import { until } from "../support/command.ts";
import { startEngine, test } from "../support/stack.ts";
import { pods, startCluster, startLink } from "./cluster.ts";

const rbac = "/apis/rbac.authorization.k8s.io/v1/namespaces/llm";

/** The role that docs/discovery.md gives, and no more. */
async function grantRole({ call }) {
  const metadata = { name: "pd-proxy" };
  const rules = [{ apiGroups: [""], resources: ["pods"], verbs: ["list", "watch"] }];
  await call("POST", `${rbac}/roles`, { metadata, rules });
  const [roleRef, user] = ["Role", "User"].map((kind) => ({ kind, ...metadata }));
  await call("POST", `${rbac}/rolebindings`, { metadata, roleRef, subjects: [user] });
}

test("the fleet follows pods through a rollout, a dropped watch and a restart of the API server", async ({
  own,
}) => {
  const cluster = await own(startCluster());
  const { call } = cluster;
  await cluster.startApi();
  await call("POST", "/api/v1/namespaces", { metadata: { name: "llm" } });

  const engines = {};
  async function addPod(name, role) {
    const engine = await own(
      startEngine({ connector: "mooncake", role, pace: { prefillMs: 50, tokenMs: 20 } }),
    );
    await cluster.addPod(name, engine);
    engines[name] = engine;
  }
  const deletePod = (name, grace = 0) => call("DELETE", `${pods}/${name}?gracePeriodSeconds=${grace}`);
  const patchPod = (name, metadata) => call("PATCH", `${pods}/${name}`, { metadata });

  await addPod("p0", "prefill");
  await addPod("d0", "decode");
  const link = await own(startLink(cluster.port));
  const flags = [
    ...["--prefill-selector", "app=vllm,role=prefill", "--decode-selector", "app=vllm, role in (decode)"],
    ...["--namespace", "llm", "--kubernetes-token-file", cluster.tokenFile, "--kubernetes-ca", cluster.ca],
  ];
  const env = { KUBERNETES_SERVICE_HOST: "127.0.0.1", KUBERNETES_SERVICE_PORT: String(link.port) };
  const proxy = await own(startWatched(flags, { env }));
  const fleetBecomes = (...names) => proxy.settlesOn("name", names, 30_000);
  const isStoppable = async (name) =>
    (await proxy.engines()).some((engine) => engine.name === name && engine.draining && engine.idle);

  await proxy.says("forbidden.*may list and watch pods");
  await grantRole(cluster);
  await fleetBecomes("p0", "d0");
  expect((await expectAnswer(proxy)).headers).toMatchObject({ "x-pd-prefill": "p0", "x-pd-decode": "d0" });
  const load = await own(keepBusy(proxy, 4));

  // A rollout: each old pod terminates, drains, and only then stops.
  for (const [old, next, role] of [
    ["p0", "p1", "prefill"],
    ["d0", "d1", "decode"],
  ]) {
    await addPod(next, role);
    await deletePod(old, 300);
    await until(() => isStoppable(old));
    await deletePod(old);
    await until(async () => (await proxy.engines()).every(({ name }) => name !== old));
    engines[old].kill();
  }
  await fleetBecomes("p1", "d1");

  // Annotations and labels.
  await addPod("d2", "decode");
  await patchPod("d1", { annotations: { "pd-proxy/drain": "true" } });
  await until(() => isStoppable("d1"));
  await patchPod("d1", { annotations: { "pd-proxy/drain": null } });
  await fleetBecomes("p1", "d1", "d2");
  await patchPod("d1", { labels: { app: "other" } });
  await fleetBecomes("p1", "d2");

  // What happens while the watch is down arrives when it resumes, with no new list.
  const expiries = () => proxy.said("resource version has expired").length;
  link.cut();
  await proxy.says("connection to the API failed");
  await addPod("d3", "decode");
  await deletePod("d2");
  await fleetBecomes("p1", "d2");
  link.mend();
  await fleetBecomes("p1", "d3");
  expect(expiries()).toBe(0);

  // A restarted server has no history from before its start, so the proxy's version gets a 410.
  link.cut();
  await addPod("p2", "prefill");
  await deletePod("p1");
  await cluster.killApi();
  link.mend();
  await fleetBecomes("p1", "d3");
  await cluster.startApi();
  await fleetBecomes("p2", "d3");
  await until(() => expiries() > 0);

  await addPod("d4", "decode");
  await deletePod("d3");
  await fleetBecomes("p2", "d4");
  await load.finish();
});
