// The one schema behind flags, variables, the file and `--help`. `docs/configuration.md` is tested against it.

import { connectorNames } from "../connectors/registry.ts";
import { policyNames } from "../scheduler/policies.ts";
import { engines, engineUrl } from "./engines.ts";
import * as values from "./values.ts";

export interface Setting extends values.Value {
  readonly help: string;
  /** As a person would write it. */
  readonly fallback?: string;
  readonly repeats?: boolean;
}

export function withDefault<Output>(value: values.Value<Output>, fallback: string, help: string) {
  return { ...value, schema: value.schema.prefault(fallback), fallback, help };
}

export function optional<Output>(value: values.Value<Output>, help: string) {
  return { ...value, schema: value.schema.optional(), help };
}

function repeated<Item>(value: values.Value<Item[]>, help: string) {
  return { ...value, schema: value.schema.default([]), repeats: true, help };
}

const { deadline, timeout, delay, choice, integer, size, file, listOf } = values;
const count = (min: number) => integer(min, 10_000_000);

export const settings = {
  host: withDefault(values.listenHost, "127.0.0.1", "Address to listen on"),
  port: withDefault(integer(0, 65535, "PORT"), "8000", "Port to listen on"),
  prefill: repeated(engines, "A prefill engine: URL [BOOTSTRAP_PORT or none] [KEY=VALUE ...]"),
  decode: repeated(engines, "A decode engine: URL [KEY=VALUE ...]"),
  connector: withDefault(
    choice(connectorNames),
    "mooncake",
    `The engines' connector: ${connectorNames.join(", ")}`,
  ),
  transfer_mode: withDefault(choice(["write", "read"]), "write", "MoRIIO's mode: write or read"),
  dispatch: withDefault(
    choice(["sequential", "concurrent"]),
    "sequential",
    "concurrent overlaps the legs of Mooncake and of MoRIIO's write mode",
  ),
  callback_url: optional(engineUrl, "This replica's address, as ascend-layerwise decode engines reach it"),
  policy: withDefault(choice(policyNames), "least_load", `How engines are chosen: ${policyNames.join(", ")}`),

  queue_timeout: withDefault(deadline, "60", "Longest wait for a place in flight"),
  connect_timeout: withDefault(timeout, "5", "Longest wait for a connection to an engine"),
  prefill_timeout: optional(deadline, "Longest prefill: 600, or --first-token-timeout if only that is set"),
  first_token_timeout: optional(
    deadline,
    "Longest wait from sending a streamed decode leg to its first token: 120",
  ),
  idle_timeout: withDefault(deadline, "300", "Longest gap between a stream's tokens"),
  request_timeout: withDefault(deadline, "3600", "Longest request, retries included"),
  kv_hold_timeout: optional(
    timeout,
    "How long the prefill engines keep unfetched KV, if not the connector's default",
  ),
  heartbeat_interval: withDefault(deadline, "none", "Time between keep-alive comments on a stream"),
  header_timeout: withDefault(timeout, "30", "Longest wait for a request's headers"),
  upload_timeout: withDefault(timeout, "120", "Longest wait for a whole request, body included"),
  keep_alive_timeout: withDefault(timeout, "620", "How long a caller's idle connection stays open"),
  shutdown_delay: withDefault(delay, "0", "How long to keep serving after SIGTERM, with /ready failing"),
  drain_timeout: withDefault(delay, "600", "How long to wait after that for requests and detached legs"),

  max_body_size: withDefault(size(1), "64MiB", "Largest request body"),
  max_reply_size: withDefault(size(0.25), "64MiB", "Largest whole reply or single event from an engine"),
  max_held_bytes: withDefault(
    size(1024),
    "160MiB",
    "Total of the bodies held, and separately of the replies",
  ),
  max_in_flight: withDefault(count(1), "10000", "Requests at the engines at once"),
  max_queued: withDefault(count(0), "1000", "Requests waiting for a place in flight"),
  max_detached_legs: withDefault(count(1), "256", "Legs with no caller at which an engine gets no new work"),

  api_key: repeated(listOf(values.key), "A key that callers must present"),
  allow_anonymous: withDefault(values.onOff, "false", "Lend OPENAI_API_KEY to any caller"),
  cors_origin: repeated(listOf(values.origin), "An origin whose web pages may call the proxy"),
  tls_cert: optional(file, "PEM certificate chain, to listen with TLS"),
  tls_key: optional(file, "PEM private key for --tls-cert"),
  engine_ca: optional(file, "PEM certificates to trust for https engines"),
  log_level: withDefault(
    choice(["debug", "info", "warn", "error", "silent"]),
    "info",
    "info logs every request; or warn, error, silent",
  ),
} satisfies Record<string, Setting>;

export const flagOf = (key: string): string => `--${key.replaceAll("_", "-")}`;
export const variableOf = (key: string): string => `PD_PROXY_${key.toUpperCase()}`;
