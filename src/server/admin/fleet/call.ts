// Sends one administrative request to one engine. It is never repeated, and may take as long as its caller waits.

import { parseJson } from "../../../api/parse-json.ts";
import { isParams } from "../../../connectors/params/parse.ts";
import type { Engine } from "../../../fleet/engine.ts";
import { errorCode } from "../../../fleet/socket-errors.ts";
import type { Pool } from "../../../pool/pool.ts";

const maxReplyBytes = 1024 * 1024;

export interface Target {
  readonly pool: Pool;
  readonly engine: Engine;
}

export interface Call {
  /** With its query. */
  readonly path: string;
  readonly body: Buffer | undefined;
  /** Aborted when the caller leaves. */
  readonly signal: AbortSignal;
}

export interface Answer {
  readonly ok: boolean;
  /** Null where none came. */
  readonly status: number | null;
  /** Its JSON, or else its text. */
  readonly body?: unknown;
  readonly error?: string;
}

export const refused = "It refuses connections. Start it, or remove it from the fleet.";

const fixes: Readonly<Record<number, string>> = {
  401: "It wants its key. Give the proxy that key in OPENAI_API_KEY.",
  404: "It has no such route, or lacks what the body names. vLLM serves most of these routes only with VLLM_SERVER_DEV_MODE=1.",
};

export async function callEngine({ pool, engine }: Target, { path, body, signal }: Call): Promise<Answer> {
  try {
    const reply = await engine.connections.dispatcher.request({
      method: "POST",
      path: engine.address.basePath + path,
      headers: { authorization: pool.options.authorization, "content-type": body && "application/json" },
      body,
      signal,
    });
    const { statusCode: status } = reply;
    const text = await textOf(reply.body);
    if (text === undefined)
      return {
        ok: status < 300,
        status,
        error: `Its reply is over ${maxReplyBytes} bytes, and is left out.`,
      };
    const json = parseJson(text);
    // Engines report a reset that they could not make with status 200.
    const isDeclined = isParams(json) && json.success === false;
    const error = isDeclined
      ? "It declined. Pause it first, if requests still hold its cache."
      : fixes[status];
    return { ok: status < 300 && !isDeclined, status, body: json ?? (text || null), error };
  } catch (error) {
    const code = errorCode(error);
    const doubt = `It gave no answer (${code}), and may have acted all the same. Send the request again.`;
    return { ok: false, status: null, error: code === "ECONNREFUSED" ? refused : doubt };
  }
}

async function textOf(stream: AsyncIterable<Buffer>): Promise<string | undefined> {
  const chunks: Buffer[] = [];
  let length = 0;
  for await (const chunk of stream) {
    length += chunk.length;
    if (length > maxReplyBytes) return undefined;
    chunks.push(chunk);
  }
  return Buffer.concat(chunks).toString();
}
