// What an engine says about itself as it starts, which gives later errors their meaning.

import { connectorRunBy } from "../../connectors/registry.ts";
import type { Server } from "../../faults/diagnoses.ts";
import { ruleOf } from "../host/choice.ts";
import { addressAfter, addressAt, type LoggedAddress } from "./addresses.ts";

export interface Quote {
  readonly line: number;
  readonly text: string;
}

export interface StatedBlockSize extends Quote {
  readonly tokens: number;
  /** Who raised it: the alignment of a hybrid model's pages, an attention backend or the platform. */
  readonly setBy: "hybrid" | "backend" | "platform";
  readonly version: string | undefined;
}

const mostHosts = 8;

// An excerpt lacks the start-up, but its prefixes, paths and routine lines still show whose it is.
const serverMarks =
  /(sglang\/srt\/|(?:Prefill|Decode) batch[.,]|PUT \/route| (?:DP\d+ )?TP\d+(?: EP\d+)?\] )|\((?:EngineCore|APIServer|VllmWorker|Worker[_ ])|vllm(?:_ascend)?\/(?:v1|distributed)\/|\[(?:core|loggers|multiproc_executor|\w+_connector)\.py:\d+\] /;

export class Startup {
  version: string | undefined;
  server: Server | undefined;
  connector: string | undefined;
  role: string | undefined;
  /** How many RDMA devices Mooncake found, and whether it could open any. */
  rdmaDevices: number | undefined;
  hasOpenedDevice = false;
  blockSize: StatedBlockSize | undefined;
  /** The latest announcement for each host. */
  readonly announced = new Map<string, Quote & { readonly address: string }>();

  /** The variable that sets the advertised address, unless the log does not say which connector runs. */
  get addressVariable(): string | undefined {
    const name = connectorRunBy(this.server, [this.connector ?? ""]);
    return name && ruleOf(name).variable;
  }

  /** Unknown when several hosts were announced, as in a log that mixes engines. */
  get ownHost(): string | undefined {
    return this.announced.size === 1 ? [...this.announced.keys()][0] : undefined;
  }

  get ownAddress(): string | undefined {
    return this.announced.get(this.ownHost ?? "")?.address;
  }

  /** Learns the engine from any of its lines. */
  identify(text: string): void {
    const mark = this.server ? null : serverMarks.exec(text);
    if (mark) this.server = mark[1] ? "sglang" : "vllm";
  }

  announce(address: LoggedAddress | undefined, quote: Quote): void {
    if (!address || (this.announced.size >= mostHosts && !this.announced.has(address.host))) return;
    this.announced.set(address.host, { ...quote, address: address.text });
  }
}

type Statement = (startup: Startup, after: string, quote: Quote) => void;

const field =
  (name: "version" | "role", pattern: RegExp): Statement =>
  (startup, after) => {
    startup[name] = pattern.exec(after)?.[0] ?? startup[name];
  };
const version = field("version", /^\d[\w.+]{0,60}/);
const connector: Statement = (startup, after) => {
  startup.connector = /^\w{1,60}/.exec(after)?.[0] ?? startup.connector;
  startup.server ??= "vllm";
};

/** A connector's file, in a log line or a traceback. */
const fileOf =
  (name: string): Statement =>
  (startup) => {
    startup.connector ??= name;
  };

const listening: Statement = (startup, after, quote) => startup.announce(addressAt(after), quote);

const blockSize =
  (setBy: StatedBlockSize["setBy"]): Statement =>
  (startup, after, quote) => {
    const tokens = Number(/^\d{1,7}\b/.exec(after)?.[0]);
    if (tokens > 0) startup.blockSize = { ...quote, tokens, setBy, version: startup.version };
  };

// `physical kernel block size` is left out on purpose: it only divides the block size.
export const statements: Readonly<Record<string, Statement>> = {
  "LLM engine (v": version,
  "vLLM API server version ": version,
  "█  version ": version,
  "kv_connector='": connector,
  "Creating v1 connector with name: ": connector,
  "nixl_connector.py": fileOf("NixlConnector"),
  "kv_connector/v1/nixl/": fileOf("NixlConnector"),
  "p2p_nccl_engine.py": fileOf("P2pNcclConnector"),
  "moriio_connector.py": fileOf("MoRIIOConnector"),
  "kv_connector/v1/mooncake": fileOf("MooncakeConnector"),
  "Topology discovery complete": (startup, after) => {
    startup.rdmaDevices = Number(/\d+/.exec(after)?.[0]);
  },
  ", GID: (": (startup) => {
    startup.hasOpenedDevice = true;
  },
  "server_args=ServerArgs(": (startup) => {
    startup.server = "sglang";
  },
  "kv_role='": field("role", /^kv_\w{1,20}/),
  "P2P handshake, listening on": listening,
  "KVCacheSendingThread started listening on path:": listening,
  "KVCacheRecvingLayerThread listening on": listening,
  "P2pNcclEngine init": (startup, after, quote) =>
    startup.announce(addressAfter("zmq_address:", after), quote),
  "Setting attention block size to ": blockSize("hybrid"),
  "Setting kv cache block size to ": blockSize("backend"),
  "Forcing kv cache block size to ": blockSize("platform"),
  "Block size is set to ": blockSize("platform"),
  "backend requires block_size=": blockSize("platform"),
};
