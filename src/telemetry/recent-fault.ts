// The status page's browser code is compiled with this, so it imports nothing.

export interface RecentFault {
  readonly code: string;
  readonly side: string;
  readonly message: string;
  readonly fix: string;
  readonly request_id: string;
  readonly at: number;
  readonly count: number;
}
