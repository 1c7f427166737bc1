import { renameSync, writeFileSync } from "node:fs";
import { describe, expect } from "vitest";
import { until } from "../support/command.ts";
import { startEngine, test } from "../support/stack.ts";
import { expectAnswer, startWatched, tempFile } from "./support.ts";

describe.concurrent("DNS", () => {
  test("names are looked up with the system's resolver", async ({ own }) => {
    const flags = ["--connector", "mooncake"];
    for (const role of ["prefill", "decode"]) {
      const [url, ...words] = (await own(startEngine({ connector: "mooncake", role }))).words;
      flags.push(`--${role}-dns`, url.replace("127.0.0.1", "localhost"), ...words);
    }
    const proxy = await own(startWatched(flags));
    await proxy.ready();
    await expectAnswer(proxy);
  });

  test("the fleet follows a name's addresses, and outlasts a failed lookup", async ({ own }) => {
    const first = await own(startEngine({ connector: "nixl", role: "decode", host: "127.0.0.2" }));
    const { http } = first.ports;
    const second = await own(startEngine({ ...first.options, host: "127.0.0.3", ports: { http } }));
    const file = tempFile("answers.json");
    const answer = (value) => {
      writeFileSync(`${file}.new`, JSON.stringify({ "decode.test": value }));
      renameSync(`${file}.new`, file);
    };
    answer([first.host]);
    const env = {
      DNS_ANSWERS: file,
      NODE_OPTIONS: `--import ${new URL("scripted-dns.mjs", import.meta.url)}`,
    };
    const flags = ["--connector", "nixl", "--decode-dns", `decode.test:${http}`, "--dns-interval", "20ms"];
    const proxy = await own(startWatched(flags, { env }));
    await proxy.settlesOn("url", [first.url]);

    answer([second.host, first.host, first.host]);
    await proxy.settlesOn("url", [first.url, second.url]);
    answer("EAI_AGAIN");
    await proxy.says("decode.test cannot be looked up");
    await proxy.settlesOn("url", [first.url, second.url]);
    answer([second.host]);
    await proxy.settlesOn("url", [second.url]);

    const drained = await proxy.post({ role: "decode", url: second.url, drain: true });
    expect(drained.json).toMatchObject({ sources: ["admin", "dns"], draining: true });
    answer("ENOTFOUND");
    await until(
      async () => (await proxy.admin("DELETE", `/admin/engines/${drained.json.name}`)).status === 200,
    );
    await proxy.settlesOn("url", []);
    expect(proxy.said("cannot be looked up|has no addresses")).toHaveLength(2);
  });
});
