// The tokens that an engine makes of a few sample prompts. Both engines of a link render each prompt for
// themselves, and nothing in them notices when the KV of one prompt is used for another.

import { crc32 } from "node:zlib";
import { z } from "zod";
import type { Clock } from "../clock.ts";
import type { Connections } from "./connections.ts";
import { errorCode } from "./socket-errors.ts";

const question = { role: "user", content: "What is the weather in Kyōto (京都) at 14:30?" };
const tools = [
  {
    type: "function",
    function: {
      name: "weather",
      description: "Gives a city's weather.",
      parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
    },
  },
];
// Mistral's templates take only ids of nine letters or digits.
const call = {
  id: "call12345",
  type: "function",
  function: { name: "weather", arguments: '{"city":"Kyoto"}' },
};

// A template may refuse any one feature, so each sample adds few.
const samples = {
  "a text prompt": { prompt: question.content },
  "a chat": { messages: [question] },
  "a chat with a system prompt and earlier turns": {
    messages: [
      { role: "system", content: "Be brief." },
      question,
      { role: "assistant", content: "<think>Guess.</think> Clear. " },
      {
        role: "user",
        content: [
          { type: "text", text: "And " },
          { type: "text", text: "tomorrow?" },
        ],
      },
    ],
  },
  "a chat with tools": { messages: [question], tools },
  "a chat with a tool's result": {
    messages: [
      question,
      { role: "assistant", content: "", tool_calls: [call] },
      { role: "tool", tool_call_id: call.id, content: "Clear" },
    ],
    tools,
  },
};
const sampleNames = Object.keys(samples);

const tokenized = z.object({
  tokens: z.array(z.unknown()),
  token_strs: z.array(z.string()).nullish().catch(null),
});

/** `refused`: the template or the tokenizer does not take the sample. */
type Rendered = (z.infer<typeof tokenized> & { readonly key: string }) | { readonly key: "refused" };

// A tokenizer may be behind a long queue of prompts.
const extraMs = 55_000;
// Templates can hold the date, so readings that are further apart than this prove no difference.
const comparableMs = 15_000;

// A sample that is not rendered goes uncompared until the next restart, so one passing error must not decide that.
const mostTries = 3;

const isConclusive = ({ status, json }: { status: number; json: unknown }) =>
  status === 200 ? z.validate(tokenized, json) : status < 500 && status !== 429;

interface Renderer {
  readonly connections: Connections;
  readonly health: { readonly disconnects: number };
  readonly models: { readonly baseId: string | undefined };
}

export interface PromptDifference {
  /** Whether only chats differ, and not text prompts too. */
  readonly isOnlyChat: boolean;
  /** For callers too. */
  readonly summary: string;
  /** Where the prompts part, in the templates' own words. */
  readonly excerpts: readonly string[];
}

export class Rendering {
  readAt = Number.NEGATIVE_INFINITY;
  /** Whether only a caller's key can read it. */
  isLocked = false;
  readonly #clock: Clock;
  readonly #engine: Renderer;
  /** In the order of the samples. Undefined where the engine did not say. */
  #rendered: readonly (Rendered | undefined)[] = [];
  /** Of all of them, since requests compare many pairs. */
  #digest = 0;
  #disconnects: number | undefined;
  readonly #readings = new Map<string | undefined, Promise<string | undefined>>();

  constructor(clock: Clock, engine: Renderer) {
    this.#clock = clock;
    this.#engine = engine;
  }

  /** A restart may bring another template, and always ends a connection. */
  get isStale(): boolean {
    return this.#disconnects !== this.#engine.health.disconnects;
  }

  get knowsChats(): boolean {
    return this.#rendered.slice(1).some((each) => each && "tokens" in each);
  }

  expire(): void {
    this.#disconnects = undefined;
  }

  /** Gives the error's code if the engine did not answer. */
  read(authorization: string | undefined): Promise<string | undefined> {
    const reading =
      this.#readings.get(authorization) ??
      this.#fetch(authorization)
        .then(() => undefined, errorCode)
        .finally(() => this.#readings.delete(authorization));
    this.#readings.set(authorization, reading);
    return reading;
  }

  /** The position of the first sample that the two were last seen to render differently, or -1. */
  firstDifference(other: Rendering): number {
    if (this.#digest === other.#digest) return -1;
    return this.#rendered.findIndex((mine, at) => {
      const theirs = other.#rendered[at];
      return mine && theirs && mine.key !== theirs.key;
    });
  }

  /** Whether a difference between the two would be the engines' as they are now. */
  isComparableTo(other: Rendering): boolean {
    return !this.isStale && !other.isStale && Math.abs(this.readAt - other.readAt) < comparableMs;
  }

  differenceFrom(other: Rendering, name: string, otherName: string): PromptDifference | undefined {
    const at = this.firstDifference(other);
    if (at < 0) return undefined;
    const names = [name, otherName];
    const [mine, theirs] = [this.#rendered[at], other.#rendered[at]].map((each) =>
      each && "tokens" in each ? each : undefined,
    );
    const parting = mine?.tokens.findIndex((token, index) => token !== theirs?.tokens[index]) ?? 0;
    const from = parting < 0 ? Number(mine?.tokens.length) : parting;
    const sizes = [mine, theirs].map(
      (each, side) => `${each ? `${each.tokens.length} tokens` : "refused"} on ${names[side]}`,
    );
    const where = mine && theirs ? `, and they part at token ${from + 1}` : "";
    return {
      isOnlyChat: at > 0,
      summary: `${sampleNames[at]} is ${sizes.join(" and ")}${where}`,
      excerpts: [mine, theirs].flatMap((each, side) => {
        const text = each?.token_strs
          ?.slice(from, from + 12)
          .join("")
          .replaceAll(/[Ġ▁]/g, " ")
          .replaceAll("Ċ", "\n");
        return text ? `${names[side]} goes on with ${JSON.stringify(text.slice(0, 200))}` : [];
      }),
    };
  }

  async #fetch(authorization: string | undefined): Promise<void> {
    const { connections, models, health } = this.#engine;
    const { disconnects } = health;
    const tokenize = async (sample: object) => {
      const body = JSON.stringify({ model: models.baseId, ...sample, return_token_strs: true });
      for (let turn = 1; ; turn++) {
        const reply = await connections.probe("/tokenize", { authorization, extraMs, body });
        if (turn === mostTries || isConclusive(reply)) return reply;
      }
    };
    const [text, ...chats] = Object.values(samples);
    const first = await tokenize(text as object);
    this.isLocked = first.status === 401;
    if (this.isLocked) return;
    const isServed = first.status === 200 ? z.validate(tokenized, first.json) : first.status !== 404;
    const replies = [first, ...(isServed ? await Promise.all(chats.map(tokenize)) : [])];
    this.#rendered = replies.map(({ status, json }) => {
      const { data } = tokenized.safeParse(json);
      if (status === 200) return data && { ...data, key: String(data.tokens) };
      return status === 400 || status === 422 ? { key: "refused" } : undefined;
    });
    this.#digest = crc32(this.#rendered.map((each) => each?.key).join(";"));
    this.readAt = this.#clock.now();
    const isBusy = replies.some(({ status }) => status === 429 || status === 503);
    this.#disconnects = isBusy ? undefined : disconnects;
  }
}
