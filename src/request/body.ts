// A request's body, shared between the request, its attempts and their legs. Its memory is freed by hand when
// the last share is released, since the garbage collector would be slow to.

import { BodyIndex } from "../api/body-index.ts";
import type { BufferedBytes } from "../api/buffered-bytes.ts";

interface Shared {
  readonly buffer: BufferedBytes | undefined;
  shares: number;
}

/** One holder's share. Using it after its release throws, since freed memory would read as empty. */
export class Body {
  #held: { readonly shared: Shared; readonly index: BodyIndex } | undefined;

  private constructor(shared: Shared, index: BodyIndex) {
    this.#held = { shared, index };
    shared.shares++;
  }

  static from(index: BodyIndex, buffer?: BufferedBytes): Body {
    return new Body({ buffer, shares: 0 }, index);
  }

  static of(json: object): Body {
    return Body.from(new BodyIndex(Buffer.from(JSON.stringify(json))));
  }

  get index(): BodyIndex {
    return this.#alive.index;
  }

  /** Whether other requests need its memory. */
  get isWanted(): boolean {
    return this.#alive.shared.buffer?.isWanted === true;
  }

  /** `index` may be one that was made from this body, and so needs its memory or stands for it. */
  share(index = this.index): Body {
    return new Body(this.#alive.shared, index);
  }

  release(): void {
    const { shared } = this.#alive;
    this.#held = undefined;
    if (--shared.shares === 0) shared.buffer?.release();
  }

  get #alive() {
    if (!this.#held) throw new Error("A body was used after its release.");
    return this.#held;
  }
}
