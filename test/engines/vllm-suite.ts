// The proxy and the validator against one vLLM release's request models, scheduler and connectors.

import { describe, expect } from "vitest";
import { does, support } from "../../src/connectors/releases.ts";
import { validateKvTransferParams } from "../../src/index.ts";
import { ask, chat, chatPath, requestTo } from "../support/client.ts";
import { damagedLegs, soundLegs } from "../support/legs.ts";
import { routerLegs } from "../support/router-legs.ts";
import { test } from "../support/stack.ts";
import { startProxyFor, told, useRelease, versionOf } from "./release.ts";
import { vllmConnectors } from "./vllm-connectors.ts";

const promptTokens = 40;
const roles = ["prefill", "decode"];
const causeOf = ({ crash }) => crash?.trim().split("\n").slice(-3).join(" ");

const legRequest = (params, requestId = "plain") => ({
  path: chatPath,
  headers: { "x-request-id": requestId },
  body: chat("Hi", { max_tokens: 1, ignore_eos: true, kv_transfer_params: params }),
});

export function vllmSuite(numbers) {
  const engineVersion = versionOf("vllm", numbers);
  const version = engineVersion.split(".").map(Number);
  const startEngine = useRelease("vllm_engine", { vllm: numbers });
  const tested = vllmConnectors.filter(({ connector }) =>
    support[connector].tested.some((each) => String(each) === String(numbers)),
  );

  describe.for(tested)("$label", ({ connector, mode = "write", name, extra, words, expectMeeting }) => {
    const engineFor = (role, parallel = undefined) => {
      const kv_role = role === "prefill" ? "kv_producer" : "kv_consumer";
      return startEngine({
        transfer: { kv_connector: name, kv_role, kv_connector_extra_config: extra?.(role) ?? {} },
        parallel,
      });
    };
    const passes = (params, leg, requestId = undefined) =>
      validateKvTransferParams(params, { connector, transferMode: mode, leg, requestId, engineVersion })
        .valid;

    /** A router passes on the ids in its prefill engine's reply, which cover the prompt. */
    function withOwnBlocks(params) {
      const ids = connector !== "moriio" || does("moriioGroups", version) ? [[1, 2, 3]] : [1, 2, 3];
      return params.remote_block_ids?.length ? { ...params, remote_block_ids: ids } : params;
    }

    async function startPair(own, flags = [], parallel = undefined) {
      const [prefill, decode] = [await engineFor("prefill", parallel), await engineFor("decode")];
      const [first, second] = [prefill, decode].map((engine, at) => [
        engine.url,
        ...(words?.(roles[at], engine) ?? []),
      ]);
      const proxy = await startProxyFor(
        own,
        ["--connector", connector, "--transfer-mode", mode, ...flags],
        first,
        second,
      );
      async function send(request, path = chatPath) {
        const { status, error, headers } = await ask(proxy.url, request, { path });
        const legs = [await prefill.last(), await decode.last()];
        expect([legs.map((leg) => leg?.crash), error, status]).toEqual([
          [undefined, undefined],
          undefined,
          200,
        ]);
        return { legs, fallback: headers["x-pd-fallback"] };
      }
      return { proxy, send };
    }

    function expectTransfer({ legs: [prefill, decode], fallback }) {
      expect([fallback, prefill.is_pinned, prefill.computed, decode.computed]).toEqual([
        undefined,
        true,
        promptTokens,
        1,
      ]);
      expectMeeting(prefill, decode);
    }

    test("the legs of each API meet, and the decode engine computes one token", async ({ own }) => {
      const { proxy, send } = await startPair(own);
      // Where Messages has no min_tokens, this model's first token would end the prefill.
      const messages = does("messagesMinTokens", version) ? ["/v1/messages"] : [];
      for (const path of [chatPath, "/v1/completions", "/v1/responses", ...messages]) {
        const tools = path === "/v1/responses" ? [{ type: "web_search" }] : undefined;
        expectTransfer(await send(requestTo[path]("Hi", { limit: 8, min_tokens: 3, tools }), path));
      }
      expect(proxy.log().filter(({ level, engine }) => level === "warn" && engine)).toEqual([]);
    });

    if (connector === "mooncake" || (connector === "moriio" && mode === "write"))
      test("legs that are sent at once meet", async ({ own }) => {
        const { send } = await startPair(own, ["--dispatch", "concurrent"]);
        expectTransfer(await send(chat("Hi", { max_tokens: 4 })));
      });

    test("the table is right about whether a decode engine takes a plain request", async () => {
      const [{ computed, crash }] = await (await engineFor("decode")).try([legRequest(undefined)]);
      const isAlone =
        connector !== "moriio" || does(mode === "write" ? "moriioPlainWrite" : "moriioPlainRead", version);
      expect([!crash && computed === promptTokens, passes(undefined, "decode")]).toEqual([isAlone, isAlone]);
    });

    test("another router's leg is refused only if it makes the scheduler raise", async () => {
      const theirs = routerLegs
        .filter((each) => each.connector === connector && (each.mode ?? "write") === mode)
        .map((each) => ({ ...each, params: withOwnBlocks(each.params) }));
      for (const leg of roles) {
        const legs = theirs.filter((each) => each.leg === leg);
        const results = await (await engineFor(leg)).try(
          legs.map(({ params, requestId }) => legRequest(params, requestId)),
        );
        const verdicts = legs.map(({ sender, params, requestId }) => [
          sender,
          passes(params, leg, requestId),
        ]);
        expect(verdicts, results.map(causeOf).join()).toEqual(
          legs.map(({ sender }, at) => [sender, !results[at].crash]),
        );
      }
    });

    test("no damaged leg that the validator passes makes the scheduler raise", async () => {
      const crashes = [];
      for (const leg of roles) {
        const sound = { transfer_id: "t", ...soundLegs[connector.replace("-push", "")][leg] };
        const damaged = damagedLegs(connector, leg, withOwnBlocks(sound));
        // Only an engine can tell how many blocks a prompt takes, so a flat list gets enough.
        for (const { params } of damaged)
          if (params.remote_block_ids?.[0] === 1) params.remote_block_ids = [1, 2, 3];
        const results = await (await engineFor(leg)).try(damaged.map(({ params }) => legRequest(params)));
        crashes.push(
          ...damaged.flatMap(({ key, params }, at) =>
            results[at].crash ? { leg, key, params, cause: causeOf(results[at]) } : [],
          ),
        );
      }
      expect(crashes.length).toBeGreaterThan(0);
      expect(
        crashes
          .filter(({ params, leg }) => passes(params, leg))
          .map(({ leg, key, params, cause }) => `${leg} ${key}=${JSON.stringify(params[key])}: ${cause}`),
      ).toEqual([]);
    });

    // Replies have a rank from 0.28.
    if (connector === "moriio" && numbers[1] >= 28)
      test("rank 3 of 8, with a server of its own, is found", async ({ own }) => {
        const parallel = { data_parallel_rank: 3, data_parallel_size: 8, data_parallel_size_local: 1 };
        const result = await (await startPair(own, [], parallel)).send(chat("Hi", { max_tokens: 4 }));
        expectTransfer(result);
        if (mode === "read")
          expect(told(result.legs[1], "reqs_to_recv")).toMatchObject({
            remote_dp_rank: 3,
            remote_dp_size: 8,
          });
      });
  });
}
