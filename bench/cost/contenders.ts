// The proxies whose cost is compared, each with the engines that it can drive and its legs without it.

import { randomInt } from "node:crypto";
import { mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { ask } from "../../test/support/client.ts";
import type { Sample } from "../support/bodies.ts";
import { askChecked } from "../support/load.ts";
import { type Contender, contenders, type Deployment, sglangRouter, smg } from "../support/proxies.ts";

export interface Entrant {
  readonly connector: string;
  readonly command: Contender;
  /** Sends a request's legs straight to the engines, which is what latency is measured against. */
  direct?(deployment: Deployment, sample: Sample): Promise<unknown>;
  /** The same request in the form that this proxy takes. */
  adapt?(sample: Sample): Sample;
}

const withMembers = ({ body }: Sample, members: object) =>
  Buffer.concat([body.subarray(0, -1), Buffer.from(`,${JSON.stringify(members).slice(1)}`)]);

async function inSequence({ prefill, decode }: Deployment, sample: Sample) {
  const first = withMembers(sample, {
    stream: false,
    max_tokens: 1,
    kv_transfer_params: { do_remote_decode: true },
  });
  const { kv_transfer_params } = (await ask(prefill[0][0], first, { path: sample.path })).json;
  await askChecked(decode[0][0], { ...sample, body: withMembers(sample, { kv_transfer_params }) });
}

const atOnce = ({ prefill, decode }: Deployment, sample: Sample) =>
  Promise.all([ask(prefill[0][0], sample.body, { path: sample.path }), askChecked(decode[0][0], sample)]);

function inOneRoom(deployment: Deployment, sample: Sample) {
  const room = {
    bootstrap_host: "127.0.0.1",
    bootstrap_port: Number(deployment.prefill[0][1]),
    bootstrap_room: randomInt(1, 2 ** 47),
  };
  return atOnce(deployment, { ...sample, body: withMembers(sample, room) });
}

/** sglang-router takes token ids only on its own API. */
function asInputIds(sample: Sample): Sample {
  if (sample.path !== "/v1/completions") return sample;
  const { prompt, stream, max_tokens } = JSON.parse(sample.body.toString());
  const request = {
    input_ids: prompt,
    stream,
    sampling_params: { max_new_tokens: max_tokens, ignore_eos: true },
  };
  return { ...sample, path: "/generate", body: Buffer.from(JSON.stringify(request)) };
}

/** Sends the same bytes to an engine of each role, and reads no JSON. */
const nginx: Contender = (deployment, port) => {
  const folder = mkdtempSync(`${tmpdir()}/nginx-`);
  const upstream = (role: string) =>
    `upstream ${role} { ${deployment[role].map(([url]) => `server ${new URL(url).host};`).join(" ")} keepalive 64; keepalive_timeout 2s; keepalive_requests 1000000; }`;
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(
    (kind) => `${kind}_temp_path ${folder};`,
  );
  const configuration = `daemon off; master_process off; pid ${folder}/pid;
    events { worker_connections 20000; }
    http {
      access_log off; keepalive_requests 1000000; client_max_body_size 64m; client_body_buffer_size 32m;
      proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
      ${temporary.join(" ")} ${upstream("prefill")} ${upstream("decode")}
      server {
        listen 127.0.0.1:${port} backlog=4096;
        location / { mirror /mirror; proxy_pass http://decode; }
        location = /mirror { internal; proxy_pass http://prefill$request_uri; }
      }
    }`;
  writeFileSync(`${folder}/nginx.conf`, configuration);
  return ["nginx", "-e", "stderr", "-c", `${folder}/nginx.conf`];
};

export const entrants: Record<string, Entrant> = {
  "pd-proxy": { connector: "nixl", command: contenders["pd-proxy"], direct: inSequence },
  "vllm-router": { connector: "nixl", command: contenders["vllm-router"], direct: inSequence },
  "sglang-router": { connector: "sglang", command: sglangRouter, direct: inOneRoom, adapt: asInputIds },
  smg: { connector: "nixl", command: smg, direct: inSequence },
  nginx: { connector: "nixl", command: nginx, direct: atOnce },
};

/** Reads `NAME=COMMAND`, in which `{port}` and `{engines}` stand for its port and its `--prefill` and `--decode` flags. */
export function peerFrom(text: string, connector: string): [string, Entrant] {
  const [, name, line] = /^([^=]+)=(.+)$/s.exec(text) ?? [];
  if (!line?.includes("{port}"))
    throw new Error("Write --peer 'NAME=COMMAND', with {port} and {engines} in the command.");
  const command: Contender = (deployment, port) => {
    const flags = ["prefill", "decode"].flatMap((role) =>
      deployment[role].map((words) => `--${role} ${words.join(" ")}`),
    );
    return ["sh", "-c", line.replaceAll("{port}", String(port)).replaceAll("{engines}", flags.join(" "))];
  };
  return [name, { connector, command }];
}
