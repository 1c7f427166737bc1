// Installs the package outside the checkout, in each way that users do.

import { execSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { ask, chat } from "../support/client.ts";
import { root, runToEnd, startProxy, until } from "../support/command.ts";
import { startEngine } from "../support/stack.ts";

// Without the variables of the npm that runs this test, which point at the checkout.
const env = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^npm_(package|lifecycle|config_local)/.test(name)),
);
const sh = (command, cwd) =>
  execSync(command, { cwd, env, encoding: "utf8", stdio: ["ignore", "pipe", "pipe"] }).trim();

function emptyFolder() {
  const folder = mkdtempSync(`${tmpdir()}/pd-proxy-`);
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return folder;
}

function repositoryOfWorkingTree() {
  const folder = emptyFolder();
  cpSync(root, folder, {
    recursive: true,
    filter: (path) => !/^(node_modules|dist|\.venvs|\.git)$/.test(basename(path)),
  });
  sh("git init && git add . && git -c user.name=test -c user.email=test@example.com commit -m test", folder);
  return folder;
}

async function expectDemoServes(options) {
  const demo = await startProxy(["demo", "--host", "127.0.0.1"], options);
  await demo.ready();
  expect((await ask(demo.url, chat())).text).toBe(answerTo(chat()));
  const { url } = demo.log().find(({ msg }) => msg === "admin listening");
  for (const path of ["/", "/page/main.js", "/page/style.css"])
    expect((await fetch(url + path)).status).toBe(200);
  demo.child.kill("SIGTERM");
  expect(await demo.exited).toBe(0);
}

test.each([
  [
    "npm pack",
    (folder) => `./${sh(`npm pack --silent --pack-destination ${folder}`, root).split("\n").at(-1)}`,
  ],
  ["a git URL", () => `git+file://${repositoryOfWorkingTree()}`],
])("installed from %s, the demo serves and the validator imports", async (_source, specifier) => {
  const folder = emptyFolder();
  sh(`npm init -y && npm install ${specifier(folder)}`, folder);
  await expectDemoServes({ command: [`${folder}/node_modules/.bin/pd-proxy`], cwd: folder });
  const script = `import("pd-proxy").then((it) => console.log(it.validateKvTransferParams({}, { connector: "moriio" }).problems.length))`;
  expect(sh(`node -e '${script}'`, folder)).toContain("3");
});

/** Carries out the Dockerfile's steps in clean folders. Its last stage's folder stands in for the root. */
function buildWithoutDocker() {
  const stages = [];
  const image = { env: {} };
  for (const line of readFileSync(`${root}Dockerfile`, "utf8").split("\n")) {
    const [instruction, ...words] = line.split(" ");
    const stage = stages.at(-1);
    if (instruction === "FROM") stages.push({ top: emptyFolder() });
    if (instruction === "WORKDIR") {
      stage.cwd = join(stage.top, words[0]);
      for (const folder of [stage.cwd, `${stage.top}/dev/shm`]) mkdirSync(folder, { recursive: true });
    }
    if (instruction === "RUN") sh(words.join(" "), stage.cwd);
    if (instruction === "ENV") {
      const [name, value] = words[0].split("=");
      image.env[name] = value.replace(/^\//, `${stage.top}/`).replace("$PATH", env.PATH);
    }
    if (instruction === "ENTRYPOINT" || instruction === "HEALTHCHECK")
      image[instruction] = JSON.parse(line.slice(line.indexOf("[")));
    if (instruction === "COPY") {
      const from = words[0].startsWith("--from") ? stages[0].top : root;
      const target = words.pop();
      for (const source of words.filter((word) => !word.startsWith("--"))) {
        cpSync(join(from, source), join(stage.cwd, target, target.endsWith("/") ? basename(source) : ""), {
          recursive: true,
          verbatimSymlinks: true,
        });
      }
    }
  }
  return { ...image, cwd: stages.at(-1).cwd };
}

test("the Dockerfile's steps give a proxy that serves, a health check that finds it, and the other commands", async () => {
  const { ENTRYPOINT, HEALTHCHECK, cwd, env: imageEnv } = buildWithoutDocker();
  const inImage = { command: ENTRYPOINT, cwd, env: imageEnv };
  const health = async () => (await runToEnd([], { ...inImage, command: HEALTHCHECK })).code;
  expect(existsSync(`${cwd}/node_modules/typescript`)).toBe(false);
  expect(await health()).toBe(1);
  await expectDemoServes(inImage);

  const folder = emptyFolder();
  sh("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=example.com -keyout key.pem -out cert.pem", folder);
  writeFileSync(`${folder}/tls.yaml`, "tls_cert: cert.pem\ntls_key: key.pem\napi_key: [k]\n");
  for (const flags of [[], ["--config", `${folder}/tls.yaml`, "--host", "127.0.0.2"]]) {
    const demo = await startProxy(["demo", ...flags], inImage);
    onTestFinished(demo.kill);
    await until(() => demo.lines.join().includes("Status page"));
    expect(await health()).toBe(0);
    await demo.kill();
    expect(await health()).toBe(1);
  }

  const engines = await Promise.all(
    ["prefill", "decode"].map((role) => startEngine({ connector: "nixl", role })),
  );
  for (const engine of engines) onTestFinished(() => engine.kill());
  const fleet = engines.flatMap(({ options, words }) => [`--${options.role}`, ...words]);
  const onPath = { ...inImage, command: ["pd-proxy"] };
  expect(await runToEnd(["doctor", "--connector", "nixl", ...fleet], onPath)).toMatchObject({ code: 0 });
  expect(await runToEnd(["explain"], { ...onPath, input: "All is well." })).toMatchObject({ code: 0 });
});
