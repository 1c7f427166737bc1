// The parts of an answer that come from the prompt's forward pass, which only the prefill engine has run.

import { BodyIndex, itemsOf } from "./body-index.ts";
import { isFollowedBy } from "./byte-search.ts";

/** The members in which engines nest them. */
const holders = ["meta_info", "sglext"];
/** SGLang's lists with an item for each token of the prompt. A decode engine may add its own. */
const listed = ["input_token_logprobs", "input_top_logprobs", "input_token_ids_logprobs"];
/** Those to which a decode engine has nothing to add. */
const prefillsOwn = /^(input_\w*logprobs\w*|prompt_routed_experts|prefill_weight_versions)$/;

export const hasRoutedExperts = ({ bytes }: BodyIndex): boolean =>
  isFollowedBy(bytes, 'routed_experts"', /^\s*:\s*["[]/);

/** The edits that put the outputs of `prefill`, the objects that its engine sent for this prompt, into `reply`. */
export function promptOutputEdits(reply: BodyIndex, prefill: readonly BodyIndex[]): Record<string, unknown> {
  const edits: Record<string, unknown> = {};
  const prefills = (key: string) => prefill.map((each) => each.raw(key)).find(Boolean);
  for (const key of prefill.flatMap(({ members }) => members.map((member) => member.key))) {
    if (!prefillsOwn.test(key) || !prefills(key)) continue;
    edits[key] = listed.includes(key) ? joined(prefills(key), reply.raw(key)) : prefills(key);
  }
  if (reply.member("prompt_routed_experts")) edits.prompt_routed_experts ??= null;
  const experts = reply.raw("routed_experts");
  if (isString(experts)) edits.routed_experts = spliced(prefills("routed_experts"), experts);

  const merged = (inner: BodyIndex, sources: BodyIndex[]) => inner.edited(promptOutputEdits(inner, sources));
  for (const key of holders) {
    const inner = reply.object(key);
    if (inner)
      edits[key] = merged(
        inner,
        prefill.flatMap((each) => each.object(key) ?? []),
      );
  }
  const choices = choicesOf(reply);
  if (choices.length > 0) {
    const sources = prefill.flatMap(choicesOf);
    const sameIndex = (choice: BodyIndex) => sources.filter((each) => indexOf(each) === indexOf(choice));
    edits.choices = Buffer.from(`[${choices.map((choice) => merged(choice, sameIndex(choice))).join(",")}]`);
  }
  return edits;
}

/** A choice's or an event's place in its batch. */
export const indexOf = (object: BodyIndex): number => Number(object.value("index") ?? 0);

const isString = (json: Buffer | undefined): json is Buffer => json?.[0] === 0x22;

const choicesOf = (reply: BodyIndex) =>
  itemsOf("choices", reply.raw("choices")).map((json) => new BodyIndex(json));

function joined(...lists: (Buffer | undefined)[]): Buffer {
  const items = lists.map((json) => (json?.[0] === 0x5b ? String(json.subarray(1, -1)).trim() : ""));
  return Buffer.from(`[${items.filter(Boolean).join(",")}]`);
}

/**
 * Both engines give a row for each token from the same one on, and the decode engine's rows for the prompt
 * hold whatever was in its memory. Null where the prefill engine has none to put in their place.
 */
function spliced(prefillJson: Buffer | undefined, decodeJson: Buffer): Buffer | null {
  if (!isString(prefillJson)) return null;
  const [prompt, whole] = [readRows(prefillJson), readRows(decodeJson)];
  if (prompt.layout !== whole.layout || prompt.rows.length > whole.rows.length) return null;
  prompt.rows.copy(whole.rows);
  return Buffer.from(`"${whole.bytes.toString("base64")}"`, "latin1");
}

/** vLLM sends a NumPy file, and SGLang the bare numbers. `layout` is the file's header without its count of rows. */
function readRows(json: Buffer) {
  const bytes = Buffer.from(json.toString("latin1", 1, json.length - 1), "base64");
  if (bytes.toString("latin1", 0, 6) !== "\x93NUMPY") return { bytes, rows: bytes, layout: "" };
  const [headerAt, rowsAt] = [bytes.indexOf("{", 10), bytes.indexOf("\n", 12) + 1];
  const layout = bytes.toString("latin1", headerAt, rowsAt).replace(/\(\d+|\s/g, "");
  return { bytes, rows: bytes.subarray(rowsAt), layout };
}

/** The objects of a prefill's reply that the answer needs, by their prompt's place in the batch. */
export function promptOutputsIn(
  objects: readonly BodyIndex[],
  isList: boolean,
  needsAll: boolean | undefined,
) {
  const needed = [...objects.entries()].filter(([, object]) => needsAll || hasRoutedExperts(object));
  const groups = Map.groupBy(needed, ([position, object]) => (isList ? position : indexOf(object)));
  return (index: number): BodyIndex[] => groups.get(index)?.map(([, object]) => object) ?? [];
}
