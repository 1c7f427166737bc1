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
    const names = (role: string) =>
      status.engines.filter((each) => each.role === role).map(({ name }) => name);
    const [prefills, decodes] = [names("prefill"), names("decode")];
    const unchecked = { state: "unverified", evidence: ["it has not been checked"] } as const;
    const rows = prefills.map((prefill, row) =>
      decodes.map(
        (decode, column): LinkView => status.links[row]?.[column] ?? { prefill, decode, ...unchecked },
      ),
    );
    const links = rows.flat();
    const chosen =
      links.find((link) => nameOf(link) === this.#chosen) ??
      links.find(({ state }) => state === "broken") ??
      links[0];
    if (!chosen) return [quiet("A link needs a prefill engine and a decode engine.")];

    const heading = (scope: string, name = "") => html("th", { scope, title: name }, html("span", {}, name));
    const table = html(
      "table",
      { class: decodes.length > mostWithLevelNames ? "dense" : undefined },
      html("thead", {}, html("tr", {}, html("td"), ...decodes.map((name) => heading("col", name)))),
      html(
        "tbody",
        {},
        ...rows.map((row, index) =>
          html("tr", {}, heading("row", prefills[index]), ...row.map((link) => cell(link, link === chosen))),
        ),
      ),
    );
    const legend = Object.entries(tones).map(([state, tone]) => {
      const count = links.filter((link) => link.state === state).length;
      return count > 0 && badge(tone, `${count} ${state}`);
    });
    return [
      html("p", { class: "legend" }, ...legend),
      html("div", { class: "scrolls" }, table),
      details(chosen),
    ];
  }
}

function cell(link: LinkView, isChosen: boolean): Element {
  const tone = tones[link.state];
  const label = `${nameOf(link)}: ${link.state}`;
  const attributes = { class: tone, value: nameOf(link), title: label, "aria-label": label };
  return html(
    "td",
    {},
    html("button", { ...attributes, "aria-pressed": isChosen, tabindex: isChosen ? 0 : -1 }, marks[tone]),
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
