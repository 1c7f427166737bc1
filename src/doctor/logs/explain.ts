// Reads an engine's log once, and reports each fault in it once.

import { causesOf, type DiagnosisCode, type Facts } from "../../faults/diagnoses.ts";
import { type Finding, finding } from "../finding.ts";
import { blockSizeFinding } from "./block-size.ts";
import { conclude, type Tally } from "./conclude.ts";
import { FirstErrors } from "./errors.ts";
import { type Sighting, sightingOf } from "./fragments/meaning.ts";
import { fragments } from "./fragments.ts";
import { readStretches, type Stretch } from "./lines.ts";
import { enginesWords } from "./privacy.ts";
import { type Quote, Startup, statements } from "./startup.ts";

export interface Explanation {
  readonly lines: number;
  readonly version: string | undefined;
  readonly blockSize: number | undefined;
  /** The addresses that the engine said it listens on. */
  readonly announced: readonly string[];
  readonly findings: readonly Finding[];
}

const anyFragment = new RegExp(
  Object.keys({ ...fragments, ...statements })
    .map((fragment) => fragment.replace(/[()[\].*+?^$|\\{}]/g, "\\$&"))
    .join("|"),
  "g",
);

const reach = { before: 200, after: 1500 };
const mostAddresses = 8;

/** Faults of the engine's own address, or of a link that starts from it. */
const involvesOwnAddress: readonly DiagnosisCode[] = [
  "decode_address_unreachable",
  "ascend_transfer_failed",
  "peer_rpc_unreachable",
  "mooncake_ipv6_off",
  "mooncake_ipv4_off",
  "mooncake_transport_lacks_ipv6",
  "rdma_path_broken",
  "kv_never_collected",
];

class LogReading {
  readonly startup = new Startup();
  readonly tallies = new Map<DiagnosisCode, Tally>();

  readonly errors = new FirstErrors();

  read({ line, text, repeatsFrom }: Stretch): void {
    // A progress bar shares its line with the messages that interrupt it.
    let start = 0;
    for (const message of text.split("\r")) {
      const words = enginesWords(message);
      const until = repeatsFrom - start;
      start += message.length + 1;
      if (!words || until <= 0) continue;
      this.startup.identify(words);
      this.errors.read(line, words, this.#readMessage(line, words, until));
    }
  }

  /** Whether the message shows a known fault. */
  #readMessage(line: number, text: string, until: number): boolean {
    const { startup } = this;
    const seen = new Map<DiagnosisCode, [Sighting, Quote]>();
    anyFragment.lastIndex = 0;
    for (let match = anyFragment.exec(text); match && match.index < until; match = anyFragment.exec(text)) {
      const { 0: fragment, index } = match;
      const end = index + fragment.length;
      const before = text.slice(Math.max(0, index - reach.before), index);
      const after = text.slice(end, end + reach.after);
      const quote = { line, text: `${before}${fragment}${after}`.trim() };
      statements[fragment]?.(startup, after, quote);
      const { isInTransferCode } = this.errors;
      const sighting = sightingOf(fragments[fragment], { before, after, startup, isInTransferCode });
      if (sighting && !seen.has(sighting.code)) seen.set(sighting.code, [sighting, quote]);
    }
    for (const [code, [sighting, quote]] of seen) {
      startup.server = sighting.server ?? startup.server;
      // A message that gives its own reason is reported as that reason.
      if (!causesOf[code]?.some((cause) => seen.has(cause))) this.#record(sighting, quote);
    }
    return seen.size > 0;
  }

  #record({ code, ...facts }: Sighting, quote: Quote): void {
    const tally = this.tallies.get(code) ?? this.#open(code, facts, quote);
    tally.count += 1;
    if (facts.address && tally.addresses.size < mostAddresses) tally.addresses.add(facts.address);
    // A traceback shows the source of a message before the message itself, which says more.
    if (tally.count > 1 && saysNothing(tally.facts) && !saysNothing(facts)) {
      tally.facts = facts;
      tally.quotes.push(quote);
    }
  }

  #open(code: DiagnosisCode, facts: Facts, quote: Quote): Tally {
    const announced = involvesOwnAddress.includes(code) ? [...this.startup.announced.values()] : [];
    const addresses = new Set(announced.map(({ address }) => address));
    const tally = { line: quote.line, count: 0, facts, quotes: [quote, ...announced], addresses };
    this.tallies.set(code, tally);
    return tally;
  }
}

const saysNothing = ({ server, library, ...facts }: Facts) => !Object.values(facts).some(Boolean);

export async function explainLog(chunks: AsyncIterable<string> | Iterable<string>): Promise<Explanation> {
  const reading = new LogReading();
  const lines = await readStretches(chunks, (stretch) => reading.read(stretch));
  const { version, blockSize, announced } = reading.startup;
  reading.errors.end();
  const findings = conclude(reading.tallies, reading.errors, reading.startup);
  if (blockSize) findings.push(blockSizeFinding(blockSize));
  if (lines === 0) findings.push(finding("log_empty"));
  return {
    lines,
    version,
    blockSize: blockSize?.tokens,
    announced: [...announced.values()].map(({ address }) => address),
    findings,
  };
}
