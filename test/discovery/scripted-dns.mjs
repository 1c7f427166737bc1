// Preloaded into the proxy, where it answers lookups from a JSON file: a name's addresses, or an error code.

import dns from "node:dns/promises";
import { readFileSync } from "node:fs";
import { syncBuiltinESMExports } from "node:module";

dns.lookup = async (name) => {
  const answer = JSON.parse(readFileSync(process.env.DNS_ANSWERS, "utf8"))[name];
  if (typeof answer === "string") throw Object.assign(new Error(answer), { code: answer });
  return answer.map((address) => ({ address }));
};
syncBuiltinESMExports();
