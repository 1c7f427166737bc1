// A prompt's token ids as JSON. There can be hundreds of thousands, so they are never parsed.

const comma = 0x2c;

export class PromptIds {
  readonly length: number;
  readonly #json: Buffer;

  /** `json` is an array of at least one id. */
  constructor(json: Buffer) {
    this.#json = json;
    this.length = json.reduce((count, byte) => count + Number(byte === comma), 1);
  }

  last(count: number): number[] {
    // An id has at most 16 digits, and some space.
    const ids =
      this.#json.toString("latin1", Math.max(0, this.#json.length - 32 * count)).match(/\d+/g) ?? [];
    return ids.slice(-count).map(Number);
  }

  followedBy(ids: readonly number[]): Buffer {
    return Buffer.concat([this.#json.subarray(0, -1), Buffer.from(`${ids.map((id) => `,${id}`).join("")}]`)]);
  }
}
