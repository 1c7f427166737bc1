// The proxy against vllm-ascend's scheduler-side connectors, each inside the vLLM that it was written for.

import { describe, expect } from "vitest";
import { support } from "../../src/connectors/releases.ts";
import { ask, chat } from "../support/client.ts";
import { test } from "../support/stack.ts";
import { startProxyFor, told, useRelease } from "./release.ts";

const sizes = { dp_size: 1, tp_size: 1 };

describe.for(support.ascend.tested.map((numbers) => ({ numbers, release: numbers.join(".") })))(
  "vllm-ascend $release",
  ({ numbers }) => {
    const startEngine = useRelease("ascend_engine", { vllm: numbers, "vllm-ascend": numbers });

    async function legsUnder(own, connector, kv_connector) {
      const engineOf = (kv_role, kv_port) =>
        startEngine({
          transfer: {
            kv_connector,
            kv_role,
            kv_port,
            kv_connector_extra_config: { prefill: sizes, decode: sizes },
          },
        });
      const [prefill, decode] = [await engineOf("kv_producer", 30000), await engineOf("kv_consumer", 31000)];
      const proxy = await startProxyFor(own, ["--connector", connector], [prefill.url], [decode.url]);
      const { error, headers } = await ask(proxy.url, chat("Hi", { max_tokens: 4 }));
      const legs = [await prefill.last(), await decode.last()];
      expect([legs.map((leg) => leg?.crash), error, headers["x-pd-fallback"]]).toEqual([
        [undefined, undefined],
        undefined,
        undefined,
      ]);
      expect(legs.map(({ computed }) => computed)).toEqual([40, 1]);
      return legs;
    }

    test("a decode engine reads the blocks that the prefill engine pinned", async ({ own }) => {
      const [prefill, decode] = await legsUnder(own, "ascend", "MooncakeConnectorV1");
      const read = told(decode, "requests");
      expect(read).toMatchObject({
        remote_engine_id: prefill.engine_id,
        remote_request_id: prefill.id,
        remote_host: "127.0.0.1",
        remote_port: 30000,
      });
      expect([prefill.is_pinned, read.remote_block_ids.flat()]).toEqual([true, prefill.blocks.flat()]);
    });

    test("a layerwise decode engine's own callback leads the prefill engine to its blocks", async ({
      own,
    }) => {
      const [prefill, decode] = await legsUnder(own, "ascend-layerwise", "MooncakeLayerwiseConnector");
      expect(told(prefill, "requests")).toMatchObject({
        remote_engine_id: decode.engine_id,
        remote_block_ids: decode.blocks,
        remote_host: "127.0.0.1",
        remote_port: 31000,
      });
      // The workers match the two by the id without its suffix.
      expect(prefill.id.slice(0, -9)).toBe(decode.id.slice(0, -9));
    });
  },
);
