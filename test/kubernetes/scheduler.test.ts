import { expect } from "vitest";
import { keepBusy } from "../discovery/support.ts";
import { startEngine, test } from "../support/stack.ts";
import { fates, grantLease, Replicas, startElectingCluster } from "./replicas.ts";

test("a new scheduler is elected whatever befalls the last, and no other replica's request fails", async ({
  own,
}) => {
  const cluster = await own(startElectingCluster());
  const args = ["--connector", "nixl"];
  for (const role of ["prefill", "prefill", "decode", "decode"]) {
    const engine = await own(
      startEngine({ connector: "nixl", role, slots: 4, pace: { prefillMs: 40, tokenMs: 10 } }),
    );
    args.push(`--${role}`, engine.url);
  }
  const replicas = await own(new Replicas(cluster, args));
  await (await replicas.add()).says("Let its role get, create and update leases");
  await grantLease(cluster);
  await Promise.all([replicas.add(), replicas.add()]);

  for (const fate of fates) {
    const scheduler = await replicas.elected();
    expect(await replicas.holder()).toBe(scheduler.adminUrl.replace("0.0.0.0", "127.0.0.1"));
    const loads = replicas.serving.filter((each) => each !== scheduler).map((each) => keepBusy(each));
    const mend = replicas.befall(scheduler, fate);
    await expect.poll(() => replicas.elected(), { timeout: 30_000, message: fate }).not.toBe(scheduler);
    await mend();
    await replicas.elected();
    for (const load of loads) await load.finish();
  }

  // Without the API server, the replicas go on as they are.
  const scheduler = await replicas.elected();
  await cluster.killApi();
  await scheduler.says("The Lease pd-proxy cannot be read or written \\(ECONN");
  expect(await replicas.elected()).toBe(scheduler);
});
