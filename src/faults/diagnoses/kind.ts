// The shape of an entry in the catalogue of diagnoses.

export type Severity = "error" | "warning" | "note";

export type Server = "vllm" | "sglang";

/** What is known about one occurrence of a fault. The words must read well without any of it. */
export interface Facts {
  /** The address at fault, with its port if it has one. */
  readonly address?: string;
  /** The other end of the link. */
  readonly peer?: string;
  /** The address to advertise instead. */
  readonly right?: string;
  /** What sets the address for this connector: a variable, or MoRIIO's `host_ip`. */
  readonly variable?: string;
  /** The key of `kv_transfer_params`, or the setting, that is at fault. */
  readonly key?: string;
  readonly value?: string;
  /** Where `value` was learnt. */
  readonly source?: string;
  readonly version?: string;
  readonly pid?: string;
  /** The engine that wrote the log. vllm-ascend is vLLM. */
  readonly server?: Server;
  /** The library that drives the RDMA device. The default is Mooncake. */
  readonly library?: "mooncake" | "ucx" | "mori";
  /** What the log does not show, and the cause depends on. */
  readonly assumption?: string;
}

type Words = string | ((facts: Facts) => string);

export interface DiagnosisKind {
  readonly severity: Severity;
  /** It says what failed, and not why. Its fix lists what to check. */
  readonly isSymptom?: true;
  readonly cause: Words;
  readonly fix: Words;
}

export type DiagnosisKinds = Readonly<Record<string, DiagnosisKind>>;

export const aside = (fact: string | undefined): string => (fact ? ` (${fact})` : "");

/** A setting as the engine at hand spells it, or both spellings if the engine is unknown. */
export function perServer({ server }: Facts, vllm: string, sglang: string): string {
  return server ? { vllm, sglang }[server] : `${vllm} (SGLang: ${sglang})`;
}

export function assignment({ variable = "VLLM_HOST_IP", right = "<the right one>" }: Facts): string {
  if (variable === "host_ip") return `\`"host_ip": "${right}"\` in kv_connector_extra_config`;
  return `\`export ${variable}=${right}\``;
}

/** The fix for an address that can only be chosen on the engine's host. */
export function readdress(side: "prefill" | "decode" | "peer" | "", facts: Facts): string {
  const step = `Restart the ${side ? `${side} ` : ""}engine with ${assignment(facts)}.`;
  if (facts.right) return step;
  return `${step} On its host, \`pd-proxy doctor --this-host --peer URL\` lists the candidates and names the right one.`;
}
