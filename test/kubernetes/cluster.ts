// A real API server and etcd on loopback. There is no kubelet, so the tests write each pod's status.

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { Agent, request } from "undici";
import { freePort, launch, root, runToEnd, until } from "../support/command.ts";

export const pods = "/api/v1/namespaces/llm/pods";

const run = (program, flags) =>
  launch(
    Object.entries(flags).map(([flag, value]) => `--${flag}=${value}`),
    { command: [`${root}.venvs/kubernetes/bin/${program}`] },
  );

function end({ child, exited }) {
  child.kill("SIGKILL");
  return exited;
}

export async function startCluster() {
  const folder = mkdtempSync(`${tmpdir()}/pd-proxy-cluster-`);
  const [key, ca, tokens, tokenFile] = ["key.pem", "ca.pem", "tokens.csv", "token"].map(
    (name) => `${folder}/${name}`,
  );
  const certificate = "req -x509 -newkey rsa:2048 -nodes -subj /CN=api -addext subjectAltName=IP:127.0.0.1";
  execFileSync("openssl", [...certificate.split(" "), "-keyout", key, "-out", ca], { stdio: "ignore" });
  writeFileSync(tokens, "admin-token,admin,1,system:masters\nproxy-token,pd-proxy,2\n");
  writeFileSync(tokenFile, "proxy-token\n");

  const etcdUrl = `http://127.0.0.1:${await freePort()}`;
  const etcd = run("etcd", {
    "data-dir": `${folder}/etcd`,
    "listen-client-urls": etcdUrl,
    "advertise-client-urls": etcdUrl,
    "listen-peer-urls": `http://127.0.0.1:${await freePort()}`,
    "unsafe-no-fsync": true,
  });
  const port = await freePort();
  const dispatcher = new Agent({ connect: { ca: readFileSync(ca) } });

  async function call(method, path, body = undefined) {
    const type = method === "PATCH" ? "application/merge-patch+json" : "application/json";
    const headers = { authorization: "Bearer admin-token", "content-type": type };
    const reply = await request(`https://127.0.0.1:${port}${path}`, {
      method,
      headers,
      dispatcher,
      body: JSON.stringify(body),
    });
    const text = await reply.body.text();
    if (reply.statusCode >= 300) throw new Error(`${method} ${path}: ${text}`);
    return text;
  }

  let server: ReturnType<typeof run>;
  async function startApi() {
    server = run("kube-apiserver", {
      "etcd-servers": etcdUrl,
      "bind-address": "127.0.0.1",
      "advertise-address": "127.0.0.1",
      "endpoint-reconciler-type": "none",
      "secure-port": port,
      "tls-cert-file": ca,
      "tls-private-key-file": key,
      "token-auth-file": tokens,
      "authorization-mode": "RBAC",
      "service-account-issuer": "test",
      "service-account-key-file": key,
      "service-account-signing-key-file": key,
      "service-cluster-ip-range": "192.0.2.0/24",
      "disable-admission-plugins": "ServiceAccount",
    });
    const isReady = () => {
      if (server.child.exitCode !== null)
        throw new Error(`kube-apiserver exited: ${server.stderr.slice(-2000)}`);
      return new Promise((resolve) => setTimeout(resolve, 200))
        .then(() => call("GET", "/readyz"))
        .catch(() => false);
    };
    await until(isReady, "kube-apiserver", 120_000);
  }

  return {
    port,
    ca,
    tokenFile,
    call,
    startApi,
    kubectl(line) {
      const access = `-s https://127.0.0.1:${port} --certificate-authority ${ca} --token admin-token -n llm`;
      const env = { HOME: folder, KUBECONFIG: "/dev/null" };
      return runToEnd(`${access} ${line}`.split(" "), {
        command: [`${root}.venvs/kubernetes/bin/kubectl`],
        env,
      });
    },
    async addPod(name, engine) {
      const { role } = engine.options;
      const { http, bootstrap } = engine.ports;
      const annotations = { "pd-proxy/port": String(http), "pd-proxy/bootstrap-port": bootstrap?.toString() };
      // A pod with a node is deleted gracefully.
      const spec = { nodeName: "node", containers: [{ name: "vllm", image: "vllm" }] };
      await call("POST", pods, { metadata: { name, labels: { app: "vllm", role }, annotations }, spec });
      await call("PATCH", `${pods}/${name}/status`, { status: { phase: "Running", podIP: engine.host } });
    },
    killApi: () => end(server),
    async stop() {
      await Promise.all([server && end(server), end(etcd), dispatcher.destroy()]);
      rmSync(folder, { recursive: true });
    },
  };
}

/** The network between the proxy and the API server, which a test can cut. */
export async function startLink(port) {
  const sockets = new Set();
  let isCut = false;
  const server = createServer((near) => {
    if (isCut) return near.destroy();
    const far = connect(port, "127.0.0.1");
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      sockets.add(from);
      from.on("error", () => {}).on("close", () => to.destroy());
      from.pipe(to);
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    port: server.address().port,
    cut() {
      isCut = true;
      for (const socket of sockets) socket.destroy();
      sockets.clear();
    },
    mend() {
      isCut = false;
    },
    stop() {
      this.cut();
      server.close();
    },
  };
}
