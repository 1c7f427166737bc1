// What requests tell the status page's history. It is plain data, so that it can come from a worker.

import type { History } from "./history.ts";

const methods = ["firstToken", "observe"] as const;

export type HistoryFeed = Pick<History, (typeof methods)[number]>;

export const feedTo = (send: (method: keyof HistoryFeed, args: unknown[]) => void): HistoryFeed =>
  Object.fromEntries(methods.map((method) => [method, (...args: unknown[]) => send(method, args)])) as never;
