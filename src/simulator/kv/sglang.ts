// The engines' side of SGLang's disaggregation.

import { isIPv6 } from "node:net";
import { bare } from "../../address.ts";
import type { Job } from "../job.ts";
import { emptyKv } from "../model.ts";
import { hang, type KvSide, Mailbox, type Site, tell } from "./side.ts";

function roomsOf({ body, choices }: Job): unknown[] {
  const { bootstrap_room: room } = body;
  return Array.isArray(room) ? room : Array.from({ length: choices }, (_, index) => room + index);
}

/** The patch of SGLang 0.5 from which these APIs keep a request's room. */
const firstPatches: Partial<Record<Job["api"], number>> = { responses: 20, messages: 22 };

export function sglangSide({ role, ranks, version }: Site): KvSide {
  const patch = Number(/^0\.5\.(\d+)/.exec(version ?? "")?.[1]);
  const announced = new Mailbox();
  const sent = new Mailbox();

  async function receive(job: Job): Promise<string | undefined> {
    const [host, port] = [job.body.bootstrap_host, job.body.bootstrap_port].map((value) => [value].flat()[0]);
    if (host === "2.2.2.2") return emptyKv;
    // Older engines join host and port with a bare colon.
    if (isIPv6(host)) return undefined;
    const replies = await Promise.all(roomsOf(job).map((room) => tell(bare(host), port ?? 8998, { room })));
    return replies.every((reply) => reply?.kv) ? replies[0].kv : undefined;
  }

  const bootstrap: KvSide["listeners"] = {
    async bootstrap({ room }, closed) {
      announced.leave(room, "announced", closed);
      return { kv: await sent.wait(room, closed) };
    },
  };

  return {
    listeners: role === "prefill" ? bootstrap : {},
    alwaysReceives: role === "decode",
    mostTokens: role === "prefill" ? 1 : undefined,

    refusal(job) {
      const rooms = roomsOf(job);
      const message = [
        ((job.body.bootstrap_room ?? null) === null || patch < (firstPatches[job.api] ?? 0)) &&
          "Disaggregated request received without bootstrap room id",
        rooms.length !== job.choices && "bootstrap_room must have one entry for each prompt",
        role === "prefill" &&
          job.rank > 0 &&
          Number(rooms[0]) % ranks !== job.rank &&
          "follow_bootstrap_room conflict",
      ].find(Boolean);
      return message ? { status: 400, type: "BadRequestError", message } : undefined;
    },

    async obtain(job, closed) {
      if (roomsOf(job).includes(0) || job.sampling.n > 1) return hang();
      if (role === "decode") return receive(job);
      // The prefill does not start until the decode engine has announced its room.
      await Promise.all(roomsOf(job).map((room) => announced.wait(room, closed)));
      return job.prompt.kv;
    },

    finish(job) {
      if (role === "prefill") for (const room of roomsOf(job)) sent.put(room, job.prompt.kv);
      return undefined;
    },

    async reject() {},
  };
}
