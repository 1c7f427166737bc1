// Wherever a stream is cut, its caller gets the whole right answer or an error event.

import { expect } from "vitest";
import { answerTo, inBytes, withReasoning } from "../../src/simulator/model.ts";
import { chatPath, requestTo } from "../support/client.ts";
import { test } from "../support/stack.ts";
import { seenIn, streamed } from "../support/streams.ts";

const callers = 8;
const limit = 6;

test.concurrent.for([
  [chatPath, inBytes, streamed, "resumes"],
  [chatPath, inBytes, { ...streamed, stream_interval: 2, stop: "END" }, "resumes"],
  [chatPath, withReasoning, streamed, "resumes"],
  ["/v1/completions", inBytes, streamed, "resumes"],
  ["/inference/v1/generate", "Hi", streamed, "resumes"],
  ["/v1/messages", "Hi", { stream: true }, "fails"],
  ["/v1/responses", "Hi", { stream: true }, "fails"],
  ["/generate", "Hi", { stream: true }, "fails"],
])(
  "%s of %s with %j, cut at every byte, %s",
  { timeout: 180_000 },
  async ([path, prompt, fields, fate], { start }) => {
    const stack = await start({ decodes: 2, connector: path === "/generate" ? "sglang" : "nixl" });
    const body = requestTo[path](prompt, { limit, ...fields });
    const cuts = new Map();
    let length = 0;
    for (const engine of stack.decodes)
      engine.misbehave = ({ headers }) => {
        const cutAfterBytes = cuts.get(headers["x-session-id"]);
        return cuts.delete(headers["x-session-id"]) ? { cutAfterBytes } : undefined;
      };
    const unbroken = await stack.ask(body, { path });
    // The engine's own stream also has the ids.
    const longest = Buffer.byteLength(unbroken.raw) + 200;
    let errors = 0;
    const call = async () => {
      for (let cut = length++; cut < longest; cut = length++) {
        cuts.set(String(cut), cut);
        const reply = await stack.ask(body, { path, headers: { "x-session-id": String(cut) } });
        // So many cuts before the first token use up the retry budget.
        if (reply.status === 502) expect(reply.error.message).not.toContain("resumed");
        else if (fate === "resumes") expect(seenIn(reply), `cut at ${cut}`).toEqual(seenIn(unbroken));
        else if (reply.isComplete) expect(reply.text, `cut at ${cut}`).toBe(answerTo(body, limit));
        else {
          expect(reply.raw, `cut at ${cut}`).toContain("was not resumed, because");
          errors++;
        }
      }
    };
    await Promise.all(Array.from({ length: callers }, call));
    expect(errors > 0).toBe(fate === "fails");
    await stack.expectAtRest();
  },
);
