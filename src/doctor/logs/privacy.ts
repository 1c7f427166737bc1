// Keeps callers' words and keys out of what is read and quoted.

// With request logging on, a prompt or an answer that quotes an error is not that error.
const callersWords =
  /Received request \S+ |Request \S+ (?:details|JSON body): |Generated response \S+ |(?:Receive|Finish): obj=/;

/** The part of a message that the engine wrote itself. */
export const enginesWords = (text: string): string => text.slice(0, callersWords.exec(text)?.index);

const secret =
  /(Bearer |(?:api[_-]?key|password|secret|[a-z]_token|\b(?:prompt|text|messages|content|prompt_token_ids|input_ids))\\?["']?(?:=|\\?["']: ?|: (?=["'])))(?!None|null).*/i;

/** Cuts a quotation where a key or a prompt starts, since its end cannot be told. */
export const withoutSecrets = (text: string): string => text.replace(secret, "$1…");
