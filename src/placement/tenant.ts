// Whose work a request is. Only a key's name and its terms travel, never the key.

export interface Tenant {
  readonly name: string;
  /** Its share of the prefill engines, against those of the others that wait. */
  readonly weight: number;
}

export interface Limits {
  readonly maxInFlight?: number | undefined;
  readonly tokensPerMinute?: number | undefined;
}

/** The holder of a named key. */
export interface Principal {
  readonly tenant: Tenant;
  /** Absent where it has none. */
  readonly limits: Limits | undefined;
  /** The most urgent that it may claim. */
  readonly priority: number;
}
