// The values of --pass-through and --forward-header. Neither may open a way around the proxy's checks.

import { z } from "zod";
import { pathPattern, wrapsGeneration } from "../api/routes/others.ts";
import { generationApis } from "../api/routes/registry.ts";
import type { Advice } from "../faults/problem.ts";
import { isAdministrative } from "../fleet/commands.ts";
import type { Value } from "./values.ts";

const leaveOut = "Leave it out.";

function whyNotPath(path: string): Advice | undefined {
  const isOwn = /^\/(health|ready|metrics|admin|v1\/metaserver)(\/|$)/.test(path);
  if (isOwn || generationApis.some((api) => api.path === path))
    return { is: "which the proxy serves in its own way", fix: leaveOut };
  if (wrapsGeneration(path))
    return { is: "which can hide transfer parameters", fix: "Use /v1/chat/completions or /v1/completions." };
  if (isAdministrative(path))
    return { is: "which administers an engine", fix: `Post to /admin/fleet${path} on the admin port.` };
  if (/^\/(get_)?server_info$/.test(path))
    return { is: "which shows an engine's addresses and its key", fix: "Ask the engine itself." };
  return undefined;
}

const refusedHeaders: readonly [RegExp, string][] = [
  [
    /^x-(request-id$|override-|sgl|prefill|data-parallel-|encoder-|worker-|pd-)|transfer-params|-rank$/,
    "from which an engine would take an id, a rank or a peer",
  ],
  [
    /^(host|connection|keep-alive|te|trailer|upgrade|expect|x-body-compressed|(accept|transfer)-encoding)$|^(content|proxy)-/,
    "which describes the caller's own connection or body",
  ],
  [
    /^(authorization|x-api-key|traceparent|tracestate|x-session-id|x-vllm-priority)$/,
    "which the proxy passes on by its own rules",
  ],
];

function whyNotHeader(name: string): Advice | undefined {
  // Some servers read an underscore as a dash.
  const [, is] =
    refusedHeaders.find(([pattern]) => pattern.test(name.toLowerCase().replaceAll("_", "-"))) ?? [];
  return is ? { is, fix: leaveOut } : undefined;
}

const unless = (whyNot: (text: string) => Advice | undefined, text: z.ZodString) => ({
  schema: text.refine((value) => !whyNot(value)),
  advise: (value: unknown) => whyNot(String(value).trim()),
});

export const passThroughPath: Value<string> = {
  ...unless(whyNotPath, z.string().trim().regex(pathPattern)),
  expected: "one exact path, such as /v1/audio/speech",
  placeholder: "PATH",
};

export const forwardedHeader: Value<string> = {
  ...unless(
    whyNotHeader,
    z
      .string()
      .trim()
      .toLowerCase()
      .regex(/^[a-z][\w-]{0,127}$/),
  ),
  expected: "a header's name, such as x-tenant",
  placeholder: "NAME",
};
