import { defineConfig } from "vitest/config";

const minutes = 60_000;

export default defineConfig({
  test: {
    projects: [
      {
        test: {
          name: "simulated",
          include: ["test/**/*.test.ts"],
          exclude: ["test/real/**", "test/package/**", "test/kubernetes/**", "test/python/**"],
          testTimeout: 0.5 * minutes,
        },
      },
      { test: { name: "package", include: ["test/package/*.test.ts"], testTimeout: 5 * minutes } },
      { test: { name: "python", include: ["test/python/*.test.ts"], testTimeout: minutes } },
      { test: { name: "kubernetes", include: ["test/kubernetes/*.test.ts"], testTimeout: 5 * minutes } },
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
