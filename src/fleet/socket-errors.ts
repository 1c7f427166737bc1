// Sorts the errors of sockets and of undici.

export function errorCode(error: unknown): string {
  const { code, name } = error as { code?: unknown; name?: unknown };
  return String(typeof code === "string" ? code : name);
}

/** A reset may mean no more than a stale keep-alive socket. */
export const isReset = (code: string): boolean => ["UND_ERR_SOCKET", "ECONNRESET", "EPIPE"].includes(code);

/** Whether the proxy's own host could not make a socket, which says nothing about an engine. */
export const isShortage = (code: string): boolean =>
  ["EMFILE", "ENFILE", "EADDRNOTAVAIL", "ENOBUFS", "ENOMEM"].includes(code);
