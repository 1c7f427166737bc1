import { expect } from "vitest";
import { loadSecrets } from "../../src/config/secrets.ts";
import { loadServing } from "../../src/config/serving.ts";
import { settings } from "../../src/config/settings.ts";
import { root } from "../support/command.ts";
import { configFile } from "../support/pools.ts";
import { test as base } from "../support/stack.ts";

const engines = ["--prefill", "127.0.0.1:8010", "--decode", "127.0.0.1:8020"];
const test = base.extend({
  load: ({ own }, use) =>
    use(async (content, args = []) =>
      loadServing(settings, ["--config", (await own(configFile(content))).path, ...engines, ...args], {}),
    ),
});

test("a file's keys keep their meaning", async () => {
  const { keys } = await loadServing(settings, ["--config", `${root}test/config/formats/v1-keys.yaml`], {});
  expect(keys).toEqual([
    { secrets: ["sk-chat-example"], principal: { tenant: { name: "chat", weight: 2.5 }, priority: -1 } },
    {
      secrets: ["sk-batch-old", "sk-batch-new"],
      principal: {
        tenant: { name: "batch", weight: 1 },
        limits: { maxInFlight: 200, tokensPerMinute: 1_500_000 },
        priority: 0,
      },
    },
  ]);
});

test.for([
  ["keys:", "line 1: keys is not a list"],
  ["keys: []", "keys is not a list"],
  ["keys: {team: SECRET}", "keys is not a list"],
  ["keys: [SECRET]", "keys[0] is not a map"],
  ["keys: [{SECRET: team}]", "keys[0].name is missing"],
  ["keys: [{name: a, key:SECRET}]", "put a space after its colon"],
  ["keys: [{name: a, key: SECRET TOO}]", "keys[0].key is not valid"],
  ["keys: [{name: a, key: 123}]", "put it in quotes"],
  ["keys: [{name: a, key: []}]", "keys[0].key is not valid"],
  ["keys: [{name: SECRET, key: SECRET}]", "names are logged"],
  ["keys: [{name: 'a\"}', key: SECRET}]", "keys[0].name is not valid"],
  ["keys:\n- name: a\n  key: SECRET\n  weight: 0", "line 4: keys[0].weight is not valid. Write a number"],
  ["keys: [{name: a, key: SECRET, priority: high}]", "Write an integer from -1000000"],
  ["keys: [{name: a, key: SECRET, tokens_per_minute: '1,000'}]", "tokens_per_minute is not valid"],
  ["keys: [{name: a, key: SECRET, maxInFlight: 1}]", "Rename it to max_in_flight"],
  ["keys: [{name: a, key: SECRET}, {name: a, key: other}]", "keys[1].name is also an earlier entry's"],
  ["keys: [{name: a, key: SECRET}, {name: b, key: SECRET}]", "keys[1].key is also in keys[0]"],
  ["api_key: SECRET\nkeys: [{name: a, key: SECRET}]", "is also in --api-key"],
])("%j is refused, and no key is shown", async ([content, mistake], { load }) => {
  const message = await load(content).then(() => "accepted", String);
  expect(message).toContain(mistake);
  expect(message).not.toContain("SECRET");
});

test("named keys are enough to guard the engines' key", async ({ load }) => {
  const { settings } = await load("host: 0.0.0.0");
  const environment = { OPENAI_API_KEY: "engines" };
  expect(() => loadSecrets(settings, environment)).toThrow("--api-key");
  expect(loadSecrets(settings, environment, true).engineAuthorization).toBe("Bearer engines");
});

test("a policy that cannot share is warned of", async ({ load }) => {
  const content = "keys: [{name: a, key: one}, {name: b, key: two}]";
  expect((await load(content)).warnings).toEqual([]);
  expect((await load(content, ["--policy", "sticky"])).warnings).toEqual([
    expect.stringContaining("no fair shares of the pool default"),
  ]);
});
