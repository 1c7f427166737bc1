// What is known about one request, under the names that its log line uses. Nothing here may hold a
// prompt, a key, or an engine's error text, which can quote the prompt.

export interface AttemptRecord {
  engine_request_id: string;
  /** Absent for the pool of the top-level settings. */
  pool?: string | undefined;
  prefill?: string;
  prefill_rank?: number;
  prefill_url?: string;
  /** The engine that answers, also where it is a plain one. */
  decode?: string;
  decode_rank?: number;
  decode_url?: string;
  transfer_id?: string;
  advertised?: { prefill: object; decode: object; prefill_workers?: readonly string[] };
  prefill_ms?: number;
  /** As the prefill engine counted them. */
  prompt_tokens?: number | undefined;
  cached_tokens?: number | undefined;
  /** From sending the decode leg to its first token, or to its whole reply. */
  decode_ms?: number;
  /** Set where the decode leg had the prefill's token ids. */
  reused_ids?: boolean;
  failure?: string;
  release_leg?: boolean;
}

export interface RequestRecord {
  readonly request_id: string;
  readonly route: string;
  client_address?: string;
  client_request_id?: string;
  /** These three are set where the caller's key has a name. */
  key_name?: string;
  tokens_in?: number;
  tokens_out?: number;
  stream?: boolean;
  status?: number;
  /** `ok`, `client_closed`, `engine_refused`, `engine_busy` or a fault's code. */
  outcome: string;
  param?: string;
  fallback?: string;
  /** How many slices of its prompt were prefilled before the whole. */
  slices?: number;
  queue_ms?: number;
  first_token_ms?: number;
  total_ms?: number;
  /** How many tokens stood when the stream last went to another engine. */
  resumed_at_token?: number;
  not_resumed?: string;
  readonly attempts: AttemptRecord[];
}

/** Siblings and moves make several attempts too, with no failure. */
export const wasRetried = ({ attempts }: RequestRecord): boolean =>
  attempts.length > 1 && attempts.some(({ failure }) => failure);
