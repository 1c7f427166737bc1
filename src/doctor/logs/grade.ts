// Whether a message that no fragment knows reports an error, and whether that is of a transfer.

import { exception } from "./traceback.ts";

const libraries =
  /nixl|\bucx|\buc[pt]_|mooncake|\bmori|rdma|ibv_|libfabric|\bfi_[a-z]|[ah][di]xl|datadist|lmcache|p2p_nccl/;
const sourceFiles =
  /_connector\.py|(?:base|pull|push)_(?:worker|scheduler)\.py|_transport\w*\.[ch]|(?:worker_pool|endpoint_store|topology|client_service|master_client|real_client)\.cpp/;
const subjects =
  /kv[ _]?(?:cache )?(?:transfer|xfer|sender|receiver|load)|\btransfer|handshake|bootstrap[ _](?:room|server|addr|info|thread)|disaggregat|(?:prefill|decode) instance/;
const transferWords = new RegExp(
  [libraries, sourceFiles, subjects].map(({ source }) => source).join("|"),
  "i",
);

export const namesTransfer = (text: string): boolean => transferWords.test(text);

// Python's levels, glog's letter and date, and spdlog's brackets.
const level =
  /\b(?:ERROR|CRITICAL|FATAL|WARN(?:ING)?|INFO|DEBUG|DIAG|[EFWI]\d{4,8}(?= \d\d:))\b|\[(?:error|critical|warning|info|debug)\]/;
// UCX and MoRI sign before the level.
const signature = /UCX +$|\[(?:io|application)\] $/;
// SGLang writes a time and no level.
const sglangPrefix = /\[\d{4}-\d\d-\d\d \d\d:\d\d:\d\d[^\]]{0,60}\] /;
const failure = /\b(?:[Ff]ailed\b(?! \w+=)|[Tt]imed out|Error\b)/;
// These go with an error and are not one. A dump holds the engine's settings and its callers' requests.
const accompanying = /During handling of|was the direct cause|Dumping |server_args=|\.py:\d+\] *$/;

export type Grade = "transfer" | "transferWarning" | "other";

/** What precedes the level or the time is left out, since a pod can have any name. */
export function gradeOf(text: string): Grade | undefined {
  if (accompanying.test(text)) return undefined;
  const stated = level.exec(text);
  const start = stated ?? exception.exec(text) ?? sglangPrefix.exec(text);
  const message = text.slice(start?.index);
  const isSigned = stated && signature.test(text.slice(Math.max(0, stated.index - 20), stated.index));
  const isTransfer = isSigned || namesTransfer(message);
  if (stated ? /^\[?[ecf]/i.test(message) : exception.test(message)) return isTransfer ? "transfer" : "other";
  const isRoutine = stated && !/^\[?w/i.test(message);
  if (isRoutine || !isTransfer || !failure.test(message)) return undefined;
  return start && !stated ? "transfer" : "transferWarning";
}
