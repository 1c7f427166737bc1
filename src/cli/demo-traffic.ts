// Requests that the demo sends itself, so that the status page and the metrics have something to show.

import { randomInt, randomUUID } from "node:crypto";
import { Agent, request } from "undici";
import { modelName } from "../simulator/model.ts";

const mostInFlight = 256;
const tickMs = 20;
const popularPrompts = 12;

/** Two in three are repeats, which an engine may have cached. */
function nextPrompt(): string {
  const topic = randomInt(3) > 0 ? `topic ${randomInt(popularPrompts)}` : randomUUID().slice(0, 8);
  return `Tell me about ${topic}. `.repeat(100);
}

export function sendTraffic(url: string, perSecond: number, apiKey: string | undefined): void {
  // This process calls itself, and its certificate is for some public name.
  const dispatcher = new Agent({ connect: { rejectUnauthorized: false } });
  const headers = { "content-type": "application/json", "x-api-key": apiKey };
  const startedAt = performance.now();
  let inFlight = 0;
  let turns = 0;

  function ask(): void {
    const messages = [{ role: "user", content: nextPrompt() }];
    const body = JSON.stringify({ model: modelName, messages, stream: true });
    inFlight++;
    request(`${url}/v1/chat/completions`, { method: "POST", headers, body, dispatcher })
      .then((reply) => reply.body.text())
      .finally(() => inFlight--)
      // The proxy's log has every failure.
      .catch(() => {});
  }

  setInterval(() => {
    const due = ((performance.now() - startedAt) / 1000) * perSecond;
    for (; turns < due; turns++) if (inFlight < mostInFlight) ask();
  }, tickMs).unref();
}
