// Hosts as network namespaces, joined by veth pairs. Needs root and iproute2.

import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { main, until } from "../support/command.ts";

export const isEnabled = Boolean(process.env.TEST_NETWORK_NAMESPACES);

export type Host = ReturnType<ReturnType<typeof createNetwork>["host"]>;
/** One end of a cable: a host, the interface's name there, and its addresses with their prefix lengths. */
type End = [host: Host, device: string, ...addresses: string[]];

const ip = (...args: string[]) => execFileSync("ip", args, { encoding: "utf8" });

/** Nothing in it is connected to the machine's own network. */
export function createNetwork() {
  const prefix = `pd-${randomBytes(3).toString("hex")}`;
  const namespaces: string[] = [];

  return {
    host(name: string) {
      const namespace = `${prefix}-${name}`;
      ip("netns", "add", namespace);
      namespaces.push(namespace);
      const enter = ["ip", "netns", "exec", namespace];
      const host = {
        namespace,
        /** The words that run a program on this host, under the same process id. */
        enter,
        /** For the `command` option of `launch`, `runToEnd` and `startProxy`. */
        command: [...enter, process.execPath, main],
        ip: (words: string) => ip("-n", namespace, ...words.split(" ")),
        run: (...words: string[]) => ip("netns", "exec", namespace, ...words),
      };
      host.ip("link set lo up");
      return host;
    },

    async connect(...ends: [End, End]) {
      const [[near, nearDevice], [far, farDevice]] = ends;
      near.ip(`link add ${nearDevice} type veth peer name ${farDevice} netns ${far.namespace}`);
      for (const [host, device, ...addresses] of ends) {
        // No link-local addresses and no duplicate detection, so that addresses work at once and the link is quiet.
        host.ip(`link set ${device} addrgenmode none`);
        for (const address of addresses) {
          host.ip(`address add ${address} dev ${device}${address.includes(":") ? " nodad" : ""}`);
        }
        host.ip(`link set ${device} up`);
      }
      // The kernel takes up to a second to see a carrier, and until then Node does not list the interface.
      await until(() => ends.every(([host, device]) => host.ip(`link show ${device}`).includes("state UP")));
    },

    /** Stop the hosts' processes first. */
    remove() {
      for (const namespace of namespaces.splice(0)) ip("netns", "delete", namespace);
    },
  };
}

export const addresses = { prefill: "192.0.2.10", decode: "192.0.2.20", decodeByDefault: "198.51.100.20" };

/**
 * The decode host's default route leaves by an interface that the prefill host cannot reach.
 *
 *     prefill kv0 ── kv0 decode mgmt0 ── mgmt0 gateway
 */
export async function twoInterfaceDecode() {
  const network = createNetwork();
  try {
    const [prefill, decode, gateway] = ["prefill", "decode", "gateway"].map(network.host);
    await network.connect(
      [prefill, "kv0", `${addresses.prefill}/24`],
      [decode, "kv0", `${addresses.decode}/24`],
    );
    await network.connect(
      [decode, "mgmt0", `${addresses.decodeByDefault}/24`],
      [gateway, "mgmt0", "198.51.100.1/24"],
    );
    decode.ip("route add default via 198.51.100.1");
    return { ...network, prefill, decode, gateway };
  } catch (error) {
    network.remove();
    throw error;
  }
}
