// Reads engines' entries from their pod.

import { z } from "zod";
import { hostAndPort } from "../../../address.ts";
import * as kinds from "../../../connectors/params/kinds.ts";
import type { EngineRole } from "../../../connectors/peer.ts";
import { problem } from "../../../faults/problem.ts";
import type { Listing } from "../source.ts";

const containerPort = z.object({ name: z.string().optional(), containerPort: z.number() });

/** The parts that we read. A bookmark is a pod with nothing but a resource version. */
export const podSchema = z.object({
  metadata: z.object({
    name: z.string().default(""),
    uid: z.string().default(""),
    resourceVersion: z.string().optional(),
    deletionTimestamp: z.string().nullish(),
    annotations: z.record(z.string(), z.string()).nullish(),
  }),
  spec: z
    .object({ containers: z.array(z.object({ ports: z.array(containerPort).nullish() })).nullish() })
    .prefault({}),
  status: z
    .object({
      phase: z.string().optional(),
      podIP: z.string().optional(),
      conditions: z.array(z.object({ type: z.string(), status: z.string() })).nullish(),
    })
    .prefault({}),
});

export type Pod = z.infer<typeof podSchema>;

const prefix = "pd-proxy/";
const vllmPort = 8000;
const longestName = 64;

/** A pod may run one server for each data-parallel rank, on a range of ports such as 8000-8007. */
export function listingsOf(pod: Pod, role: EngineRole, defaultName: string): Listing[] {
  const { annotations } = pod.metadata;
  const [first = 0, last = 0] =
    /^(\d+)-(\d+)$/
      .exec(annotations?.[`${prefix}port`] ?? "")
      ?.slice(1)
      .map(Number) ?? [];
  if (last <= first || last - first >= kinds.maxSize) return [listingOf(pod, role, defaultName) ?? []].flat();
  const { [`${prefix}name`]: name = defaultName, ...others } = annotations ?? {};
  return Array.from({ length: last - first + 1 }, (_, offset) => first + offset).flatMap((port) => {
    const metadata = { ...pod.metadata, annotations: { ...others, [`${prefix}port`]: String(port) } };
    const listing = listingOf({ ...pod, metadata }, role, `${name}-${port}`);
    return listing ? { ...listing, id: `${listing.id} ${port}` } : [];
  });
}

/** Undefined for a pod that has no address yet, or whose address may already be another's. */
export function listingOf(pod: Pod, role: EngineRole, defaultName: string): Listing | undefined {
  const { name, uid, annotations } = pod.metadata;
  const { phase, podIP } = pod.status;
  if (!podIP || phase === "Succeeded" || phase === "Failed") return undefined;

  const written = new Map(
    Object.keys(annotations ?? {})
      .filter((annotation) => annotation.startsWith(prefix))
      .map((annotation) => [annotation.slice(prefix.length).replaceAll("-", "_"), annotation]),
  );
  const at = (key: string) =>
    `pod ${name}: ${written.get(key) ?? (key === "url" ? "its address" : prefix + key)}`;
  const {
    port = declaredPort(pod),
    url,
    remote_hosts,
    ...settings
  } = Object.fromEntries([...written].map(([key, annotation]) => [key, annotations?.[annotation]]));

  const mistakes: string[] = [];
  if (!z.validate(kinds.port.schema, port)) {
    const advice = kinds.port.advise?.(port) ?? { fix: "Write the engine's HTTP port." };
    mistakes.push(problem(at("port"), port, kinds.port.expected, advice).message);
  }
  if (url !== undefined)
    mistakes.push(`${at("url")} is not read, as the address is the pod's own. Set ${prefix}port instead.`);
  const entry = {
    name: defaultName.length <= longestName ? defaultName : undefined,
    ...settings,
    ...drainOf(pod, settings.drain),
    remote_hosts: remote_hosts?.split(","),
    url: `http://${hostAndPort(podIP, port)}`,
  };
  return { id: `${role} ${name} ${uid}`, role, entry, mistakes, at };
}

function declaredPort({ spec }: Pod): number {
  const ports = spec.containers?.flatMap((container) => container.ports ?? []) ?? [];
  const http = ports.length === 1 ? ports[0] : ports.find(({ name }) => name === "http");
  return http?.containerPort ?? vllmPort;
}

/** As a Service would, we send nothing new to a pod that is not ready. A terminating one loses its streams too. */
function drainOf({ metadata, status }: Pod, annotated: string | undefined) {
  if (metadata.deletionTimestamp) return { drain: "move" };
  const isUnready = status.conditions?.some((each) => each.type === "Ready" && each.status === "False");
  return isUnready && annotated !== "move" ? { drain: true } : undefined;
}
