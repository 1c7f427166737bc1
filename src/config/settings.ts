// The one schema behind flags, variables, the file and `--help`. `docs/configuration.md` is tested against it.

import { connectorNames } from "../connectors/registry.ts";
import { policyNames } from "../placement/policies.ts";
import { engines, engineUrl } from "./engines.ts";
import { forwardedHeader, passThroughPath } from "./pass-through.ts";
import { scheduler, workers } from "./scaling.ts";
import * as values from "./values.ts";

export interface Setting extends values.Value {
  readonly help: string;
  /** As a person would write it. */
  readonly fallback?: string;
  readonly repeats?: boolean;
  readonly takesList?: boolean;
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

function spaced<Item>(value: values.Value<Item>, help: string) {
  return { ...repeated(values.listOf(value), help), takesList: true };
}

const { deadline, timeout, delay, choice, integer, size, file, listOf } = values;
const count = (min: number) => integer(min, 10_000_000);

const listenPort = integer(0, 65535, "PORT");

export const proxySettings = {
  host: withDefault(values.listenHost, "127.0.0.1", "Address to listen on"),
  port: withDefault(listenPort, "8000", "Port to listen on"),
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
  policy: withDefault(
    choice(policyNames),
    "lowest_ttft",
    `How engines are chosen: ${policyNames.join(", ")}`,
  ),

  queue_timeout: optional(
    deadline,
    "Longest wait for a place in flight and an engine: none, or 60 for a restart",
  ),
  connect_timeout: withDefault(timeout, "5", "Longest wait for a connection to an engine"),
  prefill_timeout: optional(deadline, "Longest prefill: 600, or --first-token-timeout if only that is set"),
  first_token_timeout: optional(
    deadline,
    "Longest wait from sending a streamed decode leg to its first token: 120",
  ),
  idle_timeout: optional(deadline, "Longest gap between a stream's tokens: 300"),
  request_timeout: optional(deadline, "Longest request, retries included: 3600"),
  kv_hold_timeout: optional(
    timeout,
    "How long the prefill engines keep unfetched KV, if not the connector's default",
  ),
  heartbeat_interval: withDefault(deadline, "none", "Time between keep-alive comments on a stream"),
  header_timeout: withDefault(timeout, "30", "Longest wait for a request's headers"),
  upload_timeout: withDefault(timeout, "120", "Longest wait for a request's body"),
  keep_alive_timeout: withDefault(timeout, "620", "How long a caller's idle connection stays open"),
  shutdown_delay: withDefault(delay, "0", "How long to keep serving after SIGTERM, with /ready failing"),
  drain_timeout: withDefault(delay, "600", "How long to wait after that for requests and detached legs"),

  max_body_size: withDefault(size(1), "64MiB", "Largest request body"),
  max_reply_size: withDefault(size(0.25), "64MiB", "Largest whole reply or single event from an engine"),
  max_held_bytes: withDefault(
    size(1024),
    "160MiB",
    "Total of the bodies, and separately of the replies, past which reading waits",
  ),
  max_resume_bytes: withDefault(size(1024, 0), "64MiB", "Total that streams keep so as to be resumed, or 0"),
  max_in_flight: withDefault(count(1), "10000", "Requests at the engines at once"),
  max_queued: withDefault(count(0), "20000", "Requests waiting for a place in flight or an engine"),
  max_detached_legs: withDefault(count(1), "256", "Legs with no caller at which other engines are preferred"),

  api_key: repeated(listOf(values.key), "A key that callers must present"),
  allow_anonymous: withDefault(values.onOff, "false", "Lend OPENAI_API_KEY to any caller"),
  cors_origin: repeated(listOf(values.origin), "An origin whose web pages may call the proxy"),
  trusted_proxy: repeated(
    listOf(values.network),
    "A load balancer's network, whose X-Forwarded-For is believed",
  ),
  pass_through: repeated(listOf(passThroughPath), "One more path whose GETs and POSTs go to one engine"),
  forward_header: repeated(listOf(forwardedHeader), "One more header of callers' that reaches the engines"),
  tls_cert: optional(file, "PEM certificate chain, to listen with TLS"),
  tls_key: optional(file, "PEM private key for --tls-cert"),
  engine_ca: optional(file, "PEM certificates to trust for https engines"),
  log_level: withDefault(values.logLevel, "info", "info logs every request; or warn, error, silent"),
} satisfies Record<string, Setting>;

export const linkSettings = {
  fallback: withDefault(
    choice(["none", "decode-only"]),
    "none",
    "decode-only serves requests unsplit when no link works",
  ),
  local_prefill_below: withDefault(
    integer(0, 10_000_000, "TOKENS"),
    "0",
    "A prompt with fewer uncached tokens goes to a decode engine alone",
  ),
  probe: withDefault(
    values.onOff,
    "false",
    "Send link checks even where a bad link or role can stop an engine",
  ),
  skip_link_checks: withDefault(values.onOff, "false", "Send no link checks, and take every link to work"),
  trust_transfers: withDefault(
    values.onOff,
    "false",
    "Split requests on engines that answer a failed transfer with wrong text",
  ),
} satisfies Record<string, Setting>;

export const discoverySettings = {
  registration_port: optional(listenPort, "Port on which MoRIIO or P2P NCCL engines register over ZMQ"),
  registration_host: optional(values.listenHost, "Address for that port, if not every interface"),
  registration_allow: repeated(
    listOf(values.network),
    "An address or network that may register, in place of loopback",
  ),
  registration_ttl: withDefault(timeout, "10", "How long a registered engine may be silent"),
  prefill_dns: repeated(engines, "A name whose every address is a prefill engine, written as for --prefill"),
  decode_dns: repeated(engines, "A name whose every address is a decode engine, written as for --decode"),
  dns_interval: withDefault(timeout, "5", "Time between lookups of those names"),
  prefill_selector: optional(values.labelSelector, "Kubernetes label selector of the prefill pods"),
  decode_selector: optional(values.labelSelector, "Kubernetes label selector of the decode pods"),
  namespace: optional(values.namespace, "The pods' namespace, if not the proxy's own"),
  kubernetes_api: optional(
    { ...engineUrl, expected: "an API server's address, such as https://192.0.2.1:6443", advise: undefined },
    "The API server, if not that of the proxy's own cluster",
  ),
  kubernetes_token_file: optional(file, "A bearer token for the API server"),
  kubernetes_ca: optional(file, "PEM certificates to trust for the API server"),
  admin_port: optional(listenPort, "Port for the status page, the admin API and /metrics"),
  admin_host: withDefault(values.listenHost, "127.0.0.1", "Address for that port"),
  admin_token: optional(values.key, "A token that the admin port requires; needed off loopback"),
  scheduler: optional(
    scheduler,
    "The admin URL of the replica that schedules, or kubernetes:NAME to elect one",
  ),
  workers: withDefault(workers, "1", "Processes that serve the port, or auto for one to a core"),
} satisfies Record<string, Setting>;

/** Accepted so that a script's command line works unchanged. */
export const idleScriptSettings = {
  max_retries: optional(count(0), "Has no effect: a request gets up to three attempts"),
  retry_delay: optional(delay, "Has no effect: a retry goes to another engine at once"),
  max_waiting_retries: optional(count(0), "Has no effect: an engine is checked until it is healthy"),
  waiting_retry_interval: optional(delay, "Has no effect: engines are checked twice a second"),
} satisfies Record<string, Setting>;

const scriptHost = { ...values.peerHost, schema: values.listenHost.schema, placeholder: "HOST" };

export const scriptSettings = {
  prefiller_hosts: spaced(scriptHost, "The prefill engines' hosts: localhost"),
  prefiller_ports: spaced(values.port, "Their ports: 8001, or 8100 with NIXL"),
  decoder_hosts: spaced(scriptHost, "The decode engines' hosts: localhost"),
  decoder_ports: spaced(values.port, "Their ports: 8002, or 8200 with NIXL"),
  ...idleScriptSettings,
} satisfies Record<string, Setting>;

export const settings = { ...proxySettings, ...linkSettings, ...discoverySettings, ...scriptSettings };

/** Their values are never shown, and an empty one is a mistake and not a way to turn them off. */
export const secretKeys = ["api_key", "admin_token", "keys"];

export const flagOf = (key: string): string => `--${key.replaceAll("_", "-")}`;
export const variableOf = (key: string): string => `PD_PROXY_${key.toUpperCase()}`;
