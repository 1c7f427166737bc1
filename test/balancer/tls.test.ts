import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync } from "node:fs";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { createServer } from "node:tls";
import { Agent } from "undici";
import { expect } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { ask, chat } from "../support/client.ts";
import { startProxy, until } from "../support/command.ts";
import { startEngine, test } from "../support/stack.ts";

const _sentKeys = (stack) => [...new Set(stack.legs().map(({ headers }) => headers.authorization))];

test("TLS works on the listener, and to engines only with their CA", async ({ own }) => {
  const folder = mkdtempSync(`${tmpdir()}/pd-proxy-`);
  const [cert, key] = [`${folder}/cert.pem`, `${folder}/key.pem`];
  const request =
    "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1";
  execFileSync("openssl", [...request.split(" "), "-out", cert, "-keyout", key], { stdio: "ignore" });
  const args = ["--connector", "nixl"];
  for (const role of ["prefill", "decode"]) {
    const { ports } = await own(startEngine({ connector: "nixl", role }));
    const terminator = createServer({ cert: readFileSync(cert), key: readFileSync(key) }, (socket) => {
      const plain = connect(ports.http, "127.0.0.1").on("error", () => socket.destroy());
      socket
        .on("error", () => plain.destroy())
        .pipe(plain)
        .pipe(socket);
    });
    await own({ stop: () => terminator.close() });
    await once(terminator.listen(0, "127.0.0.1"), "listening");
    args.push(`--${role}`, `https://127.0.0.1:${terminator.address().port}`);
  }
  const untrusting = await own(startProxy(args));
  await until(async () => (await ask(untrusting.url, chat())).error.message.includes("--engine-ca"));
  const proxy = await own(startProxy([...args, "--engine-ca", cert, "--tls-cert", cert, "--tls-key", key]));
  const dispatcher = new Agent({ connect: { ca: readFileSync(cert) } });
  await until(async () => (await ask(proxy.url, undefined, { path: "/ready", dispatcher })).status === 200);
  expect((await ask(proxy.url, chat(), { dispatcher })).text).toBe(answerTo(chat()));
});
