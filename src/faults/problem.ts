// Words what is wrong with a value, and its fix.

/** One thing wrong with one value. */
export interface Problem {
  readonly path: string;
  /** The value received: null when it is missing, and shortened when it is long. */
  readonly got: unknown;
  readonly expected: string;
  readonly fix: string;
  /** The path, the value, what is wrong with it and the fix, as prose. */
  readonly message: string;
}

export interface Advice {
  /** What the value is instead, such as "an address". Default: not what was expected. */
  readonly is?: string;
  readonly fix: string;
}

const longestEcho = 200;

export function shorten(text: string, length = longestEcho): string {
  return text.length > length ? `${text.slice(0, length)}…` : text;
}

export function problem(path: string, got: unknown, expected: string, { is, fix }: Advice): Problem {
  if (got === undefined) return { path, got: null, expected, fix, message: `${path} is missing. ${fix}` };
  const json = JSON.stringify(got);
  const shown = shorten(json);
  const message = `${path} is ${shown}, ${is ?? `not ${expected}`}. ${fix}`;
  if (shown === json) return { path, got, expected, fix, message };
  return { path, got: typeof got === "string" ? shorten(got) : shown, expected, fix, message };
}
