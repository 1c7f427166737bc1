import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/engines/*.test.ts"],
    // Each file imports whole engine releases, which keeps a core busy.
    maxWorkers: 2,
    testTimeout: 120_000,
    hookTimeout: 300_000,
  },
});
