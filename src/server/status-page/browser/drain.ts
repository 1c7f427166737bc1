// The control that drains an engine and undoes that. It always asks first, because rows move as the page updates.

import type { EngineView, StatusView } from "../view.ts";
import { callAdmin } from "./admin.ts";
import { byId, type Child, html, show } from "./dom.ts";
import { badge, quiet } from "./words.ts";

type Drain = boolean | "move";

const keyOf = ({ pool, name }: EngineView) => `${pool} ${name}`;

export function drainControl(engine: EngineView): Child[] {
  const { name, leaving, draining, drained_here, sources } = engine;
  if (leaving) return [html("small", {}, "leaving")];
  if (draining && !drained_here)
    return [html("small", {}, `drained by its entry in ${sources.join(" or ")}`)];
  const action = drained_here ? "Undo drain" : "Drain";
  return [html("button", { value: keyOf(engine), "aria-label": `${action} ${name}` }, action)];
}

function choicesFor({
  role,
  drained_here,
  moves_streams,
  idle,
}: EngineView): [label: string, drain: Drain][] {
  const canMove = role !== "prefill" && !moves_streams && !(drained_here && idle);
  const move: [string, Drain][] = canMove ? [["Drain and move its streams", "move"]] : [];
  return [drained_here ? ["Put back in service", false] : ["Drain", true], ...move];
}

function consequences({ engines }: StatusView, engine: EngineView): Child[] {
  const { pool, role, drained_here } = engine;
  if (drained_here) return [html("p", {}, "It will get new work again, unless its own entry drains it too.")];
  const hasOther = engines.some(
    (each) => each !== engine && each.pool === pool && each.role === role && !each.reason,
  );
  return [
    html("p", {}, "It will finish its work and get no more. Its row then says that it is safe to stop."),
    !hasOther && html("p", {}, badge("bad", `no other ${role} engine is usable, so requests may fail`)),
    quiet(
      "This holds for the replicas that share a scheduler, until all restart. To make it last, drain in the file or on the pod.",
    ),
  ];
}

export class DrainDialog {
  readonly #dialog = byId("drain") as HTMLDialogElement;
  /** The token stays in this field and nowhere else, so a reload forgets it. */
  readonly #token = byId("token") as HTMLInputElement;
  readonly #onChange: () => void;

  constructor(table: HTMLElement, latest: () => StatusView | undefined, onChange: () => void) {
    this.#onChange = onChange;
    table.addEventListener("click", ({ target }) => {
      const status = latest();
      if (!status || !(target instanceof HTMLButtonElement)) return;
      const engine = status.engines.find((each) => !each.leaving && keyOf(each) === target.value);
      if (engine) this.#open(status, engine);
    });
    byId("cancel").addEventListener("click", () => this.#dialog.close());
    // Each choice sends its own request, and Enter presses the first.
    byId("answer").addEventListener("submit", (event) => event.preventDefault());
  }

  #open(status: StatusView, engine: EngineView): void {
    const buttons = choicesFor(engine).map(([label, drain]) => {
      const button = html("button", {}, label);
      button.addEventListener("click", () => this.#send(engine, drain).catch(reportError));
      return button;
    });
    show(byId("question"), `${engine.drained_here ? "Undo the drain of" : "Drain"} ${engine.name}?`);
    show(byId("consequences"), ...consequences(status, engine));
    show(byId("refusal"));
    byId("choices").replaceChildren(...buttons);
    byId("asks-token").hidden = !status.needs_token;
    this.#dialog.showModal();
    (status.needs_token && !this.#token.value ? this.#token : byId("cancel")).focus();
  }

  async #send({ pool, name }: EngineView, drain: Drain): Promise<void> {
    const reply = await callAdmin("drain", {
      method: "POST",
      // The password that the browser keeps only reads. Sent along, a refusal would make the browser ask for it again.
      credentials: "omit",
      headers: { "content-type": "application/json", authorization: `Bearer ${this.#token.value.trim()}` },
      body: JSON.stringify({ pool, name, drain }),
    });
    if (reply?.ok) this.#dialog.close();
    else show(byId("refusal"), badge("bad", await whyRefused(reply)));
    this.#onChange();
  }
}

async function whyRefused(reply: Response | undefined): Promise<string> {
  if (!reply) return "The proxy did not answer.";
  if (reply.status === 401) return "The admin token is missing or wrong.";
  const body = await reply.json().catch(() => undefined);
  return body?.error?.message ?? `The proxy answered ${reply.status}.`;
}
