// Installs the package outside the checkout, in each way that users do.

import { execSync } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { ask, chat } from "../support/client.ts";
import { root, startProxy } from "../support/command.ts";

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

test("the Dockerfile's steps, carried out in clean folders, give a proxy that serves", async () => {
  const stages = [];
  let entrypoint: string[];
  for (const line of readFileSync(`${root}Dockerfile`, "utf8").split("\n")) {
    const [instruction, ...words] = line.split(" ");
    const stage = stages.at(-1);
    if (instruction === "FROM") stages.push({ top: emptyFolder() });
    if (instruction === "WORKDIR") {
      stage.cwd = join(stage.top, words[0]);
      mkdirSync(stage.cwd);
    }
    if (instruction === "RUN") sh(words.join(" "), stage.cwd);
    if (instruction === "ENTRYPOINT") entrypoint = JSON.parse(words.join(" "));
    if (instruction === "COPY") {
      const from = words[0].startsWith("--from") ? stages[0].top : root;
      const target = words.pop();
      for (const source of words.filter((word) => !word.startsWith("--"))) {
        cpSync(join(from, source), join(stage.cwd, target, target.endsWith("/") ? basename(source) : ""), {
          recursive: true,
        });
      }
    }
  }
  await expectDemoServes({ command: entrypoint, cwd: stages.at(-1).cwd });
});
