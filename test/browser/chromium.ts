import { execSync } from "node:child_process";
import { chromium } from "playwright-core";

export function launchChromium() {
  return chromium.launch({
    executablePath: process.env.CHROMIUM ?? execSync("command -v chromium", { encoding: "utf8" }).trim(),
    args: ["--disable-gpu", "--disable-quic"],
  });
}
