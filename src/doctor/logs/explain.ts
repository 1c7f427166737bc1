// Reads an engine's log once, and reports each fault in it once.

import type { DiagnosisCode, Facts } from "../../faults/diagnoses.ts";
import { type Finding, finding } from "../finding.ts";
import { blockSizeFinding } from "./block-size.ts";
import { fragments, type Sighting } from "./fragments.ts";
import { readStretches, type Stretch } from "./lines.ts";
import { type Quote, Startup, statements } from "./startup.ts";

export interface Explanation {
  readonly lines: number;
  readonly version: string | undefined;
  readonly blockSize: number | undefined;
  /** The addresses that the engine said it listens on. */
  readonly announced: readonly string[];
  readonly findings: readonly Finding[];
}

interface Tally {
  readonly line: number;
  count: number;
  facts: Facts;
  readonly quotes: Quote[];
  readonly addresses: Set<string>;
}

const anyFragment = new RegExp(
  Object.keys({ ...fragments, ...statements })
    .map((fragment) => fragment.replace(/[()[\].*+?^$|\\{}]/g, "\\$&"))
    .join("|"),
  "g",
);

// With request logging on, a prompt or an answer that quotes an error is not that error.
const callersWords = /Received request \S+ |Request \S+ (details|JSON body): |Generated response \S+ /;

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

  read({ line, text, repeatsFrom }: Stretch): void {
    if (text.search(anyFragment) < 0) return;
    // A progress bar shares its line with the messages that interrupt it.
    let start = 0;
    for (const message of text.split("\r")) {
      this.#readMessage(line, message, repeatsFrom - start);
      start += message.length + 1;
    }
  }

  #readMessage(line: number, text: string, repeatsFrom: number): void {
    const until = Math.min(repeatsFrom, callersWords.exec(text)?.index ?? text.length);
    const counted = new Set<DiagnosisCode>();
    anyFragment.lastIndex = 0;
    for (let match = anyFragment.exec(text); match && match.index < until; match = anyFragment.exec(text)) {
      const { 0: fragment, index } = match;
      const end = index + fragment.length;
      const before = text.slice(Math.max(0, index - reach.before), index);
      const after = text.slice(end, end + reach.after);
      const quote = { line, text: `${before}${fragment}${after}`.trim() };
      statements[fragment]?.(this.startup, after, quote);
      const meaning = fragments[fragment];
      const sighting =
        typeof meaning === "string" ? { code: meaning } : meaning?.({ before, after, startup: this.startup });
      if (!sighting || counted.has(sighting.code)) continue;
      counted.add(sighting.code);
      this.#record(sighting, quote);
    }
  }

  #record({ code, ...facts }: Sighting, quote: Quote): void {
    const tally = this.tallies.get(code) ?? this.#open(code, quote);
    tally.count += 1;
    if (facts.address && tally.addresses.size < mostAddresses) tally.addresses.add(facts.address);
    // A traceback shows the source of a message before the message itself, which says more.
    if (isEmpty(tally.facts) && !isEmpty(facts)) {
      tally.facts = facts;
      if (tally.count > 1) tally.quotes.push(quote);
    }
  }

  #open(code: DiagnosisCode, quote: Quote): Tally {
    const announced = involvesOwnAddress.includes(code) ? [...this.startup.announced.values()] : [];
    const addresses = new Set(announced.map(({ address }) => address));
    const tally = { line: quote.line, count: 0, facts: {}, quotes: [quote, ...announced], addresses };
    this.tallies.set(code, tally);
    return tally;
  }
}

const isEmpty = (facts: Facts) => !Object.values(facts).some(Boolean);

function toFinding(code: DiagnosisCode, tally: Tally, { addressVariable }: Startup): Finding {
  const { line, count, facts, quotes } = tally;
  const addresses = [...tally.addresses];
  const evidence = quotes.map((quote) => `line ${quote.line}: ${quote.text}`);
  if (addresses.length > 0) evidence.push(`addresses: ${addresses.join(", ")}`);
  return finding(code, { variable: addressVariable, ...facts }, { line, count, evidence, addresses });
}

export async function explainLog(chunks: AsyncIterable<string> | Iterable<string>): Promise<Explanation> {
  const reading = new LogReading();
  const lines = await readStretches(chunks, (stretch) => reading.read(stretch));
  const { version, blockSize, announced } = reading.startup;
  const findings = [...reading.tallies].map(([code, tally]) => toFinding(code, tally, reading.startup));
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
