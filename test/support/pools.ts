// Simulated engines in pools, and the file that describes them.

import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { stringify } from "yaml";

/** Text is written as it is. */
export function configFile(content) {
  const folder = mkdtempSync(join(tmpdir(), "pd-proxy-"));
  const path = join(folder, "pools.yaml");
  const write = (next) => writeFileSync(path, typeof next === "string" ? next : stringify(next));
  const remove = () => rmSync(folder, { recursive: true });
  write(content);
  return { path, write, remove, stop: remove };
}

/**
 * Each pool is `{ plain: COUNT }`, or has a `connector` and gets one engine of each role. `engine` is the engines'
 * options, and other keys go to the file.
 */
export function startPools(pools, start) {
  return Promise.all(
    pools.map(async ({ plain, engine, ...keys }) => {
      // Sent no parameters, a NIXL engine does what one without a connector does.
      const roles = plain ? Array(plain).fill("decode") : ["prefill", "decode"];
      const engines = await Promise.all(
        roles.map((role) => start({ connector: keys.connector ?? "nixl", role, ...engine })),
      );
      const listed = engines.map(({ words, url, options }, index) =>
        plain ? `${url} name=plain-${index}` : `${words.join(" ")} name=${options.role}-0`,
      );
      const lists = plain ? { engines: listed } : { prefill: [listed[0]], decode: [listed[1]] };
      return { engines, entry: { name: keys.connector ?? "plain", ...keys, ...lists } };
    }),
  );
}
