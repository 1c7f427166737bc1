// One engine's entry, as a file, a flag or a variable gives it.

import { z } from "zod";
import { type EngineAddress, parseEngineAddress } from "../address.ts";
import { maxSize } from "../connectors/params/kinds.ts";
import { engineName, integer, listOf, onOff, peerHost, port, schemasOf, type Value } from "./values.ts";

export const engineUrl: Value<EngineAddress> = {
  schema: z
    .string()
    .transform(parseEngineAddress)
    .pipe(z.custom<EngineAddress>((address) => address !== undefined)),
  expected: "an engine's address, such as http://192.0.2.10:8010",
  placeholder: "URL",
  advise(value) {
    const text = String(value).trim();
    if (/^\d+$/.test(text))
      return { is: "a port alone", fix: `Add the host, as in http://127.0.0.1:${text}.` };
    if (/^(\w+:\/\/)?[\da-f]*:[\da-f]*:[\da-f:.]+\/?/i.test(text)) {
      return { is: "an IPv6 address without brackets", fix: "Write it as http://[2001:db8::1]:8010." };
    }
    if (text.includes("@"))
      return { is: "with a user name", fix: "Give the engines' key in OPENAI_API_KEY." };
    return text.includes(",") ? { is: "a list", fix: "Give each engine on its own." } : undefined;
  },
};

const size = integer(1, maxSize);

const drain: Value<boolean | "move"> = {
  schema: z.union([onOff.schema, z.string().trim().toLowerCase().pipe(z.literal("move"))]),
  expected: "true, false or move",
};

export const engineValues = {
  url: engineUrl,
  name: engineName,
  drain,
  bootstrap_port: port,
  remote_host: peerHost,
  remote_port: port,
  remote_handshake_port: port,
  remote_notify_port: port,
  remote_hosts: listOf(peerHost),
  tp_size: size,
  dp_size: size,
  dp_size_local: size,
};

export const entrySchema = z
  .strictObject(schemasOf(engineValues))
  .partial()
  .extend({ url: engineUrl.schema });

export type EngineEntry = z.infer<typeof entrySchema>;

export const engines: Value<EngineEntry[]> = listOf({
  schema: entrySchema,
  expected: "an engine's address, or a map with its url and settings",
  placeholder: "URL",
});

/** Reads `URL [BOOTSTRAP_PORT|none] [key=value…]`, as flags and variables give it, into a file's form. */
export function entriesFromWords(words: readonly string[]): Record<string, unknown>[] {
  const entries: Record<string, unknown>[] = [];
  for (const word of words) {
    const entry = entries.at(-1);
    const [, key, value = ""] = /^([\w-]+)=(.*)$/s.exec(word) ?? [];
    if (entry && key) {
      const name = key.replaceAll("-", "_");
      entry[name] = name === "remote_hosts" ? value.split(",").filter(Boolean) : value;
    } else if (entry && !("bootstrap_port" in entry) && !/[:/]|[a-z]\.|\.\d+\./i.test(word)) {
      entry.bootstrap_port = word.toLowerCase() === "none" ? undefined : word;
    } else entries.push({ url: word });
  }
  return entries;
}

/** Splits text that lists engines, with commas or spaces between them. */
export function wordsOf(text: string): string[] {
  return text
    .split(/\s+/)
    .flatMap((word) => (/^remote.hosts=/.test(word) ? word : word.split(/[,;]/)))
    .filter(Boolean);
}
