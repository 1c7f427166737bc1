// Prints what was seen on this host.

import { printable } from "../finding.ts";
import type { HostCheck } from "./check.ts";

/** For a terminal: the candidates, and the one that each engine chooses. */
export function describeHost({ network, engines }: HostCheck): string {
  const { interfaces, defaultSource, peer, facing } = network;
  const nameWidth = Math.max(...interfaces.map(({ name }) => name.length));
  const addressWidth = Math.max(...interfaces.map(({ address }) => address.length));
  const candidates = interfaces.map(({ name, address }) => {
    const marks = [
      address === defaultSource && "default route",
      address === facing && `faces the peer ${peer}`,
    ];
    return `  ${name.padEnd(nameWidth)}  ${address.padEnd(addressWidth)}  ${marks.filter(Boolean).join(", ")}`;
  });
  const choices = engines.map(({ pid, connector, host, source }) => {
    const kind = connector ? ` (${connector})` : "";
    const subject = pid
      ? `The engine with pid ${pid}${kind} advertises`
      : `An engine${kind} started here would advertise`;
    return `${subject} ${host}, from ${source}.`;
  });
  const lines = ["Interfaces:", ...candidates, "", ...choices, ...(choices.length > 0 ? [""] : [])];
  return lines.map((line) => `${printable(line).trimEnd()}\n`).join("");
}

/** For `--json`. The engines' variables stay out of it. */
export function hostAsJson({ network, engines }: HostCheck): object {
  return {
    interfaces: network.interfaces,
    default_route_address: network.defaultSource ?? null,
    peer: network.peer,
    facing_address: network.facing ?? null,
    engines: engines.map(({ pid = null, connector = null, host, source }) => ({
      pid,
      connector,
      advertises: host,
      source,
    })),
  };
}
