// Each pool's matrix of links.

import type { EngineView, StatusView } from "../view.ts";
import { type Child, html } from "./dom.ts";
import { labelsFor } from "./labels.ts";
import { type Pair, rowsOf } from "./pairs.ts";
import { badge, capitalised, fixLine, marks, quiet, when } from "./words.ts";

const tones = { proven: "good", broken: "bad", unverified: "unknown", out: "out" } as const;
// In letters, over all of a matrix's columns, each of which is at least as wide as its cell.
const level = { most: 28, cell: 8 };

const steps: Readonly<Record<string, [rows: number, columns: number]>> = {
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
};

const nameOf = ({ prefill, decode }: Pair) => `${prefill} → ${decode}`;
const keyOf = (link: Pair) => `${link.pool} ${nameOf(link)}`;

/** The matrix, and the evidence for one link of it. It is one tab stop, and the arrow keys move within it. */
export class LinkMatrix {
  #chosen: string | undefined;

  constructor(container: HTMLElement, redraw: () => void) {
    const choose = ({ target }: Event) => {
      if (!(target instanceof HTMLButtonElement)) return;
      this.#chosen = target.value;
      redraw();
    };
    // Safari does not focus a button that is clicked.
    for (const type of ["click", "focusin"]) container.addEventListener(type, choose);
    container.addEventListener("keydown", moveFocus);
  }

  draw(status: StatusView): Child[] {
    const matrices = status.pools.map(({ name }) => rowsOf(status, name)).filter((rows) => rows[0]?.length);
    const links = matrices.flat(2);
    const chosen =
      links.find((link) => keyOf(link) === this.#chosen) ??
      links.find(({ state }) => state === "broken") ??
      links.find(({ state }) => state === "out") ??
      links[0];
    if (!chosen) return [quiet("A link needs a prefill engine and a decode engine.")];
    const legend = Object.entries(tones).map(([state, tone]) => {
      const count = links.filter((link) => link.state === state).length;
      return count > 0 && badge(tone, `${count} ${state}`);
    });
    const tables = matrices.map((rows) => table(rows, chosen, status.pools.length > 1));
    return [
      html("p", { class: "legend" }, ...legend),
      html("div", { class: "scrolls" }, ...tables),
      details(chosen, status.now),
    ];
  }
}

function table(rows: Pair[][], chosen: Pair, namesPool: boolean): Element {
  const [first = []] = rows;
  const headings = (scope: string, names: string[]) =>
    labelsFor(names).map((label, at) => html("th", { scope, title: names[at] }, html("span", {}, label)));
  const columnHeadings = headings(
    "col",
    first.map(({ decode }) => decode),
  );
  const rowHeadings = headings(
    "row",
    rows.map(([link]) => link?.prefill ?? ""),
  );
  const width = columnHeadings.reduce(
    (sum, { textContent }) => sum + Math.max(level.cell, textContent.length),
    0,
  );
  // Each table is one tab stop.
  const stop = rows.flat().includes(chosen) ? chosen : first[0];
  const line = (row: Pair[], at: number) =>
    html("tr", {}, rowHeadings[at], ...row.map((link) => cell(link, link === chosen, link === stop)));
  return html(
    "table",
    { class: width > level.most ? "dense" : undefined },
    namesPool && html("caption", {}, first[0]?.pool),
    html("thead", {}, html("tr", {}, html("td"), ...columnHeadings)),
    html("tbody", {}, ...rows.map(line)),
  );
}

function cell(link: Pair, isChosen: boolean, isTabStop: boolean): Element {
  const tone = tones[link.state];
  const label = `${nameOf(link)}: ${link.state}`;
  const attributes = { class: `cell ${tone}`, value: keyOf(link), title: label, "aria-label": label };
  return html(
    "td",
    {},
    html("button", { ...attributes, "aria-pressed": isChosen, tabindex: isTabStop ? 0 : -1 }, marks[tone]),
  );
}

function details(link: Pair, now: number): Element {
  const { state, ends, evidence, worked_at, code, fix } = link;
  const end = ({ role, url, healthy, out_since, reason }: EngineView) => {
    const since = out_since === null ? "" : ` since ${when(out_since, now)}`;
    return quiet(`${capitalised(role)}: ${url}`, !healthy && `, out${since}: ${reason}`);
  };
  const isOut = state === "out";
  return html(
    "div",
    { id: "link" },
    html("h3", {}, badge(tones[state], isOut ? state : (code ?? state)), nameOf(link)),
    ...ends.map(end),
    worked_at !== null && quiet(`KV last moved: ${when(worked_at, now)}`),
    ...evidence.map((seen) => quiet(isOut ? `Before that: ${seen}` : capitalised(seen))),
    fixLine(fix),
  );
}

function moveFocus(event: KeyboardEvent): void {
  const step = steps[event.key];
  const from = (event.target as Element).closest("td");
  const row = from?.closest("tr");
  if (!step || !from || !row) return;
  event.preventDefault();
  row
    .closest("table")
    ?.rows[row.rowIndex + step[0]]?.cells[from.cellIndex + step[1]]?.querySelector("button")
    ?.focus();
}
