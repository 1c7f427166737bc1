// Bounds the memory that streams keep in order to be resumed. Nothing ever waits for it.

export class JournalBudget {
  used = 0;
  readonly #limit: number;

  constructor(limit: number) {
    this.#limit = limit;
  }

  hasRoom(bytes: number): boolean {
    return this.used + bytes <= this.#limit;
  }

  take(bytes: number): boolean {
    if (!this.hasRoom(bytes)) return false;
    this.used += bytes;
    return true;
  }

  give(bytes: number): void {
    this.used -= bytes;
  }
}
