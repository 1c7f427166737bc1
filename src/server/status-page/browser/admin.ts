// Calls the admin port that served the page.

const patienceMs = 10_000;
// Without any token that was typed into the address, which `fetch` would refuse.
const base = new URL("admin/", location.origin + location.pathname);

/** Undefined when no reply comes. */
export const callAdmin = (route: string, init: RequestInit = {}) =>
  fetch(new URL(route, base), { ...init, signal: AbortSignal.timeout(patienceMs) }).catch(() => undefined);
