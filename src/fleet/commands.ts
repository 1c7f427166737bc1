// What the engines' administrative routes do to them, as far as the proxy must act on it.

/** Why an engine does not generate: it was told to pause, or has given up a part of its memory. */
export type Halt = "paused" | "scheduling" | "weights" | "kv_cache";

export interface Command {
  readonly query: URLSearchParams;
  /** Reads a top-level member of its body. */
  field(name: string): unknown;
}

export interface Meaning {
  readonly halts?: readonly Halt[];
  /** Set where the caller has said what should become of answers that have begun, so they are not waited for. */
  readonly cutsAnswers?: boolean;
  readonly lifts?: readonly Halt[];
  readonly emptiesCache?: boolean;
  readonly changesModels?: boolean;
}

const memory: readonly Halt[] = ["weights", "kv_cache"];

/** No tags stand for all of it. */
const memoryIn = (tags: unknown) =>
  Array.isArray(tags) && tags.length > 0 ? memory.filter((part) => tags.includes(part)) : memory;

// These are pydantic's words for false.
const isOff = (value: unknown) => /^(0|f|n|no|off|false)$/i.test(String(value));
const cutsAnswers = (mode: unknown) => typeof mode === "string" && mode !== "wait";

const emptying = (): Meaning => ({ emptiesCache: true });
const changingModels = (): Meaning => ({ changesModels: true });
const flushingWeights = ({ field }: Command): Meaning => ({ emptiesCache: !isOff(field("flush_cache")) });

const vllm: Record<string, (command: Command) => Meaning> = {
  pause: ({ query }) => ({
    halts: ["paused"],
    cutsAnswers: cutsAnswers(query.get("mode")),
    emptiesCache: !isOff(query.get("clear_cache")),
  }),
  resume: () => ({ lifts: ["paused", "scheduling"] }),
  sleep: ({ query }) => ({
    halts: query.get("level") === "0" ? ["scheduling"] : memory,
    cutsAnswers: cutsAnswers(query.get("mode")),
    emptiesCache: query.get("level") !== "0",
  }),
  release_kv_cache_memory: () => ({ halts: ["kv_cache"], emptiesCache: true }),
  wake_up: ({ query }) => ({ lifts: ["scheduling", ...memoryIn(query.getAll("tags"))] }),
  reset_prefix_cache: emptying,
  "v1/load_lora_adapter": changingModels,
  "v1/unload_lora_adapter": changingModels,
};

const sglang: typeof vllm = {
  pause_generation: ({ field }) => ({ halts: ["paused"], cutsAnswers: cutsAnswers(field("mode")) }),
  continue_generation: () => ({ lifts: ["paused"] }),
  release_memory_occupation({ field }) {
    const halts = memoryIn(field("tags"));
    return { halts, emptiesCache: halts.includes("kv_cache") };
  },
  resume_memory_occupation: ({ field }) => ({ lifts: memoryIn(field("tags")) }),
  flush_cache: emptying,
  update_weights_from_disk: flushingWeights,
  update_weights_from_distributed: flushingWeights,
  update_weights_from_ipc: flushingWeights,
  update_weights_from_tensor: flushingWeights,
  load_lora_adapter: changingModels,
  load_lora_adapter_from_tensors: changingModels,
  unload_lora_adapter: changingModels,
};

const meanings = new Map(Object.entries({ ...vllm, ...sglang }).map(([name, read]) => [`/${name}`, read]));

export const meaningOf = (path: string, command: Command): Meaning => meanings.get(path)?.(command) ?? {};

// Each of these lets a caller run code, change the weights, or stop others' requests.
const alsoAdministrative =
  /^\/(collective_rpc|abort_requests?|reset_|(start|stop)_profile|scale_elastic_ep|fault_tolerance\/apply|set_|slow_down|pd_role_switch|checkpoint\/|\w*(update_weight|weight_update|weights?_transfer|weights_(update|send)|send_weights))/;

export const isAdministrative = (path: string): boolean =>
  meanings.has(path) || alsoAdministrative.test(path);
