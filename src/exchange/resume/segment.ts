// One segment of a stream: a generation, under a request of its own so that it can be ended alone.

import { type Chunk, chunksIn } from "../../api/chunks.ts";
import type { Body } from "../../request/body.ts";
import type { Request } from "../../request/request.ts";
import type { Failure } from "../failure.ts";
import type { Generation } from "../generation.ts";
import type { SegmentSink } from "./segment-sink.ts";

export class Segment {
  readonly request: Request;
  readonly sink: SegmentSink;
  readonly generation: Generation;
  /** Nothing once the engine has finished the answer. */
  readonly result: Promise<Failure | undefined>;

  constructor(parent: Request, sink: SegmentSink, body: Body, generate: (request: Request) => Generation) {
    this.request = parent.spawn(sink, body);
    this.sink = sink;
    this.generation = generate(this.request);
    this.result = this.generation.run().finally(() => this.request.finish());
  }

  /** The chunks that its sink holds, up to the first that `isLast`, or else how it ended. */
  opening(isLast: (chunk: Chunk) => boolean): Promise<Chunk[] | Failure | undefined> {
    const chunks: Chunk[] = [];
    const { promise, resolve } = Promise.withResolvers<Chunk[]>();
    this.sink.onHeld = (events) => {
      for (const chunk of chunksIn(events)) {
        chunks.push(chunk);
        if (!isLast(chunk)) continue;
        this.sink.onHeld = undefined;
        resolve(chunks);
        return false;
      }
      return true;
    };
    return Promise.race([promise, this.result]);
  }

  /** An engine that ignores a prompt's ids, as vLLM does beside an image, starts the answer again. */
  hasReported(ids: Buffer): boolean {
    const reported = this.sink.promptIds ?? [];
    this.sink.promptIds = undefined;
    return Buffer.concat(reported).equals(ids);
  }

  /** Waits for its end, or for its leg to ask for a move. */
  next(mayMove: () => boolean): Promise<Failure | undefined | "move"> {
    return new Promise((resolve, reject) => {
      this.request.askToMove = () => mayMove() && resolve("move");
      this.result.then(resolve, reject);
    });
  }
}
