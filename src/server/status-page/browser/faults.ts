// The list of recent faults.

import type { RecentFault } from "../../../telemetry/recent-fault.ts";
import type { StatusView } from "../view.ts";
import { html } from "./dom.ts";
import { ago, badge, counted, fixLine, quiet, withCommands } from "./words.ts";

export function recentFaults({ faults, now }: StatusView): Element {
  if (faults.length === 0) return quiet("No request has failed.");
  const item = ({ code, side, effect, message, fix, count, at, request_id }: RecentFault) =>
    html(
      "li",
      {},
      html(
        "h3",
        {},
        badge(effect === "failed" ? "bad" : "wary", code),
        html("small", {}, `${side} · ${counted(count, "time")} · ${ago(at, now)}`),
      ),
      html("p", {}, ...withCommands(message)),
      fixLine(fix),
      quiet("Latest request: ", html("code", {}, request_id)),
    );
  return html("ul", {}, ...faults.map(item));
}
