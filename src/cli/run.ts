// Runs a proxy as a process: its signals, its log and its exit.

import { writeFile } from "node:fs/promises";
import { createLog } from "../telemetry/log.ts";
import { type ProxyOptions, type RunningProxy, startProxy } from "./proxy.ts";
import { tuneV8 } from "./tune-v8.ts";

export interface RunOptions extends ProxyOptions {
  onListening?(proxy: RunningProxy): void;
}

/** Serves until a signal has come and the proxy has drained. A second signal cuts the drain short. */
export async function runProxy(options: RunOptions): Promise<number> {
  tuneV8();
  const hurry = new AbortController();
  const signalled = new Promise<void>((resolve) => {
    let firstAt: number | undefined;
    const onSignal = () => {
      firstAt ??= performance.now();
      // npm passes on the signal that a terminal has already sent to the whole group.
      if (performance.now() - firstAt > 500) hurry.abort();
      resolve();
    };
    process.on("SIGTERM", onSignal).on("SIGINT", onSignal);
  });
  const log = await createLog(options.settings.log_level, process.stdout.isTTY === true);
  const { logger } = log;
  // The linter cannot see a promise that is stored and never awaited, nor a library's.
  process.on("unhandledRejection", (error) => logger.error({ err: error }, "internal error"));
  for (const warning of options.config?.serving.warnings ?? []) logger.warn(warning);
  const starting = startProxy(options, log);
  // One reload at a time, and none before the start, which reports its own failure below.
  let reloads = starting.catch(() => undefined);
  process.on("SIGHUP", () => {
    reloads = reloads.then((started) => started?.reload().then(() => started));
  });
  const proxy = await starting;
  const urlFile = process.env.LISTEN_URL_FILE;
  if (urlFile) {
    await writeFile(urlFile, proxy.url).catch(({ code }) =>
      logger.warn(
        `The image's health check will fail, because ${urlFile} cannot be written (${code}). Set LISTEN_URL_FILE to a writable path.`,
      ),
    );
  }
  options.onListening?.(proxy);
  await signalled;
  await proxy.stop(hurry.signal);
  logger.info("stopped");
  if (!(await log.close())) process.kill(process.pid, "SIGKILL");
  return 0;
}
