// A request's body, shared between the request, its attempts and their legs. Its memory is freed by hand when
// the last share is released, since the garbage collector would be slow to.

import { BodyIndex } from "../api/body-index.ts";
import type { BufferedBytes } from "../api/buffered-bytes.ts";

interface Shared {
  readonly index: BodyIndex;
  readonly buffer: BufferedBytes | undefined;
  shares: number;
}

/** One holder's share. Using it after its release throws, since freed memory would read as empty. */
export class Body {
  #shared: Shared | undefined;

  private constructor(shared: Shared) {
    this.#shared = shared;
    shared.shares++;
  }

  static from(index: BodyIndex, buffer?: BufferedBytes): Body {
    return new Body({ index, buffer, shares: 0 });
  }

  static of(json: object): Body {
    return Body.from(new BodyIndex(Buffer.from(JSON.stringify(json))));
  }

  get index(): BodyIndex {
    return this.#alive.index;
  }

  /** Whether other requests need its memory. */
  get isWanted(): boolean {
    return this.#alive.buffer?.isWanted === true;
  }

  share(): Body {
    return new Body(this.#alive);
  }

  release(): void {
    const shared = this.#alive;
    this.#shared = undefined;
    if (--shared.shares === 0) shared.buffer?.release();
  }

  get #alive(): Shared {
    if (!this.#shared) throw new Error("A body was used after its release.");
    return this.#shared;
  }
}
