// The image's health check. The proxy says where it listens, so this holds however that was configured.

import { readFileSync } from "node:fs";
import { bare, dialled } from "../address.ts";

const { protocol, hostname, port } = new URL(readFileSync(process.env.LISTEN_URL_FILE ?? "", "utf8"));
const { get } = protocol === "https:" ? await import("node:https") : await import("node:http");
// The certificate is for the proxy's public name, and nothing secret is sent.
const target = { host: dialled(bare(hostname)), port, path: "/health", rejectUnauthorized: false };
get(target, ({ statusCode }) => process.exit(statusCode === 200 ? 0 : 1));
