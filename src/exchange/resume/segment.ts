// One segment of a stream: a generation, under a request of its own so that it can be ended alone.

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

  /** Waits for its end, or for its leg to ask for a move. */
  next(mayMove: () => boolean): Promise<Failure | undefined | "move"> {
    return new Promise((resolve, reject) => {
      this.request.askToMove = () => mayMove() && resolve("move");
      this.result.then(resolve, reject);
    });
  }
}
