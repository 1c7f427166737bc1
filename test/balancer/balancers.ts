// Runs nginx and HAProxy on the files in config/balancers, with only the addresses changed.

import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir, userInfo } from "node:os";
import { freePort, launch, root, until } from "../support/command.ts";

const balancers = {
  nginx: {
    file: "nginx.conf",
    args: (path) => ["-e", "stderr", "-c", path],
    // What a distribution's own nginx.conf provides.
    whole: (
      text,
      folder,
    ) => `daemon off; user ${userInfo().username}; pid ${folder}/pid; error_log stderr; events {}
      http {
        access_log off;
        ${["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((use) => `${use}_temp_path ${folder}/${use};`).join(" ")}
        ${text}
      }`,
  },
  haproxy: {
    file: "haproxy.cfg",
    args: (path) => ["-db", "-f", path],
    whole: (text) => `global\n    maxconn 512\n${text}`,
  },
};

export const balancerNames = Object.keys(balancers);

export async function startBalancer(name, replicaPorts, readTimeout = "3660s") {
  const { file, args, whole } = balancers[name];
  const folder = mkdtempSync(`${tmpdir()}/pd-proxy-balancer-`);
  const address = `127.0.0.1:${await freePort()}`;
  const text = readFileSync(`${root}config/balancers/${file}`, "utf8")
    .replace(/:?8080/, address)
    .replace(/192\.0\.2\.(\d):8000/g, (_, replica) => `127.0.0.1:${replicaPorts[replica - 1]}`)
    .replace("3660s", readTimeout);
  writeFileSync(`${folder}/${file}`, whole(text, folder));
  const run = launch(args(`${folder}/${file}`), {
    command: [name],
    env: { PATH: `${process.env.PATH}:/usr/sbin` },
  });
  const url = `http://${address}`;
  await until(() => {
    if (run.child.exitCode !== null) throw new Error(`${name} exited: ${run.stderr}`);
    return fetch(`${url}/ready`).then(
      ({ ok }) => ok,
      () => false,
    );
  });
  return {
    url,
    async stop() {
      run.child.kill("SIGTERM");
      await run.exited;
      rmSync(folder, { recursive: true });
    },
  };
}
