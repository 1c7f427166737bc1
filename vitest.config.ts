import { defineConfig } from "vitest/config";

const minutes = 60_000;
// These tests keep their state in the processes that they start. Too many of those at once make a slow machine
// miss the proxy's own deadlines.
const simulated = { maxWorkers: 2, maxConcurrency: 3, isolate: false, testTimeout: 1.5 * minutes };
const slowSuites = [
  "test/doctor/{fleet,links,busy-links}.test.ts",
  "test/exchange/{holds,outages}.test.ts",
  "test/fleet/stalls.test.ts",
  "test/cli/log-output.test.ts",
  "test/discovery/replacement.test.ts",
];
// These keep every core busy, so they would upset the timing of tests beside them.
const busySuites = ["test/exchange/cuts.test.ts", "test/scheduler/*.test.ts"];

export default defineConfig({
  test: {
    projects: [
      {
        test: {
          name: "simulated",
          include: ["test/**/*.test.ts"],
          exclude: [
            "test/{real,engines,package,kubernetes,python,network,deploy,balancer,browser,monitoring}/**",
            ...busySuites,
            ...slowSuites,
          ],
          ...simulated,
        },
      },
      {
        test: {
          name: "thorough",
          include: [
            "test/connectors/shared.test.ts",
            "test/exchange/{chaos,failover,cancellation}.test.ts",
            "test/cli/guard.test.ts",
            "test/server/odd-bodies.test.ts",
            ...slowSuites,
          ],
          env: { TEST_ALL_VARIANTS: "1" },
          ...simulated,
        },
      },
      {
        test: {
          name: "package",
          include: ["test/package/*.test.ts"],
          testTimeout: 5 * minutes,
          hookTimeout: 2 * minutes,
        },
      },
      {
        test: {
          name: "busy",
          include: busySuites,
          fileParallelism: false,
          testTimeout: minutes,
          env: { TEST_ALL_VARIANTS: "1" },
        },
      },
      { test: { name: "python", include: ["test/python/*.test.ts"], testTimeout: minutes } },
      { test: { name: "kubernetes", include: ["test/kubernetes/*.test.ts"], testTimeout: 5 * minutes } },
      { test: { name: "compose", include: ["test/deploy/*.test.ts"], testTimeout: minutes } },
      ...["balancer", "browser", "monitoring"].map((name) => ({
        test: { name, include: [`test/${name}/*.test.ts`], testTimeout: 3 * minutes, hookTimeout: minutes },
      })),
      {
        test: {
          name: "network",
          include: ["test/network/*.test.ts"],
          env: { TEST_NETWORK_NAMESPACES: "1" },
          testTimeout: minutes,
        },
      },
      {
        test: {
          name: "real",
          include: ["test/real/*.test.ts"],
          fileParallelism: false,
          testTimeout: 5 * minutes,
          hookTimeout: 10 * minutes,
        },
      },
    ],
  },
});
