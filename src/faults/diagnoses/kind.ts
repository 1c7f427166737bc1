// The shape of an entry in the catalogue of diagnoses.

export type Severity = "error" | "warning" | "note";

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
  /** The key of `kv_transfer_params` that is at fault. */
  readonly key?: string;
  readonly value?: string;
  /** Where `value` was learnt. */
  readonly source?: string;
  readonly version?: string;
  readonly pid?: string;
}

type Words = string | ((facts: Facts) => string);

export interface DiagnosisKind {
  readonly severity: Severity;
  readonly cause: Words;
  readonly fix: Words;
}

export type DiagnosisKinds = Readonly<Record<string, DiagnosisKind>>;

export const aside = (fact: string | undefined): string => (fact ? ` (${fact})` : "");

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
