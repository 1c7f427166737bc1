// Each pool's matrix of links.

import type { LinkView, StatusView } from "../view.ts";
import { type Child, html } from "./dom.ts";
import { badge, fixLine, marks, quiet } from "./words.ts";

const tones = { proven: "good", broken: "bad", unverified: "unknown" } as const;
const mostWithLevelNames = 3;

const steps: Readonly<Record<string, [rows: number, columns: number]>> = {
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
};

const nameOf = ({ prefill, decode }: LinkView) => `${prefill} → ${decode}`;
const keyOf = (link: LinkView) => `${link.pool} ${nameOf(link)}`;

/** One pool's links: a row for each prefill engine. */
function rowsOf({ engines, links }: StatusView, pool: string): LinkView[][] {
  const inRole = (role: string) =>
    [...engines.filter((each) => each.role === role).entries()].filter(([, each]) => each.pool === pool);
  const unchecked = { pool, state: "unverified", evidence: ["it has not been checked"] } as const;
  return inRole("prefill").map(([row, { name: prefill }]) =>
    inRole("decode").map(
      ([column, { name: decode }]) => links[row]?.[column] ?? { prefill, decode, ...unchecked },
    ),
  );
}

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
      details(chosen),
    ];
  }
}

function table(rows: LinkView[][], chosen: LinkView, namesPool: boolean): Element {
  const [first = []] = rows;
  const heading = (scope: string, name = "") => html("th", { scope, title: name }, html("span", {}, name));
  // Each table is one tab stop.
  const stop = rows.flat().includes(chosen) ? chosen : first[0];
  const line = (row: LinkView[]) =>
    html(
      "tr",
      {},
      heading("row", row[0]?.prefill),
      ...row.map((link) => cell(link, link === chosen, link === stop)),
    );
  return html(
    "table",
    { class: first.length > mostWithLevelNames ? "dense" : undefined },
    namesPool && html("caption", {}, first[0]?.pool),
    html("thead", {}, html("tr", {}, html("td"), ...first.map(({ decode }) => heading("col", decode)))),
    html("tbody", {}, ...rows.map(line)),
  );
}

function cell(link: LinkView, isChosen: boolean, isTabStop: boolean): Element {
  const tone = tones[link.state];
  const label = `${nameOf(link)}: ${link.state}`;
  const attributes = { class: tone, value: keyOf(link), title: label, "aria-label": label };
  return html(
    "td",
    {},
    html("button", { ...attributes, "aria-pressed": isChosen, tabindex: isTabStop ? 0 : -1 }, marks[tone]),
  );
}

function details(link: LinkView): Element {
  const { state, evidence, code, fix } = link;
  return html(
    "div",
    { id: "link" },
    html("h3", {}, badge(tones[state], code ?? state), nameOf(link)),
    ...evidence.map((seen) => quiet(seen)),
    fix && fixLine(fix),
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
