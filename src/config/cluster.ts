// The settings of the Kubernetes API.

import { hostAndPort, urlOf } from "../address.ts";
import type { Cluster } from "../fleet/discovery/kubernetes/client.ts";
import type { DiscoverySettings } from "./discovery.ts";
import type { Environment } from "./environment.ts";
import { ConfigError, readNamedFile } from "./layer.ts";
import { loadCa } from "./secrets.ts";

const serviceAccount = "/var/run/secrets/kubernetes.io/serviceaccount";

/** How to reach the Kubernetes API. The pod's own token goes only to the pod's own cluster. */
export function loadCluster(settings: DiscoverySettings, environment: Environment): Cluster {
  const { kubernetes_api: api, kubernetes_token_file, kubernetes_ca, namespace } = settings;
  const ownFile = (name: string) => (api ? undefined : `${serviceAccount}/${name}`);
  const url = api ? urlOf(api) : ownApi(environment);
  const tokenFile = kubernetes_token_file ?? ownFile("token");
  // Read only to fail now, since the file is read again for each request.
  if (tokenFile) readNamedFile("--kubernetes-token-file", tokenFile);
  const caFile = kubernetes_ca ?? ownFile("ca.crt");
  const namespaceFile = ownFile("namespace");
  return {
    url,
    tokenFile,
    ca: caFile === undefined ? undefined : loadCa("--kubernetes-ca", caFile),
    namespace:
      namespace ?? (namespaceFile ? String(readNamedFile("--namespace", namespaceFile)).trim() : "default"),
  };
}

function ownApi({ KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port }: Environment): string {
  if (host) return `https://${hostAndPort(host, port || 443)}`;
  throw new ConfigError(
    "A pod selector or a Lease is set, but the proxy is not in a pod. Name the API server with --kubernetes-api, " +
      "such as the address that `kubectl proxy` prints.",
  );
}
