// Loads and checks keys and certificates.

import { X509Certificate } from "node:crypto";
import { createSecureContext } from "node:tls";
import { z } from "zod";
import { isLoopback } from "../address.ts";
import type { Environment } from "./environment.ts";
import { ConfigError, readNamedFile } from "./layer.ts";
import { key } from "./values.ts";

interface SecretSettings {
  readonly host: string;
  readonly api_key: readonly string[];
  readonly allow_anonymous: boolean;
  readonly tls_cert: string | undefined;
  readonly tls_key: string | undefined;
  readonly engine_ca: string | undefined;
}

export interface Secrets {
  readonly engineAuthorization: string | undefined;
  readonly tls: { readonly cert: Buffer; readonly key: Buffer } | undefined;
  readonly engineCa: Buffer | undefined;
}

export function loadSecrets(
  settings: SecretSettings,
  environment: Environment,
  hasNamedKeys = false,
): Secrets {
  return {
    engineAuthorization: engineAuthorization(settings, environment.OPENAI_API_KEY?.trim(), hasNamedKeys),
    tls: loadTls(settings),
    engineCa: settings.engine_ca === undefined ? undefined : loadCa("--engine-ca", settings.engine_ca),
  };
}

function engineAuthorization(
  { host, api_key, allow_anonymous }: SecretSettings,
  engineKey: string | undefined,
  hasNamedKeys: boolean,
) {
  if (!engineKey) return undefined;
  if (!z.validate(key.schema, engineKey)) {
    throw new ConfigError(
      "OPENAI_API_KEY has a space or a character that a header cannot carry. Correct it.",
    );
  }
  if (!isLoopback(host) && api_key.length === 0 && !hasNamedKeys && !allow_anonymous) {
    throw new ConfigError(
      `OPENAI_API_KEY is set and the proxy listens on ${host}, so anyone who reaches it could use the engines' ` +
        "key. Require a key of callers with --api-key, or lend it to all with --allow-anonymous.",
    );
  }
  return `Bearer ${engineKey}`;
}

function loadTls({ tls_cert, tls_key }: SecretSettings): Secrets["tls"] {
  if (tls_cert === undefined && tls_key === undefined) return undefined;
  if (!tls_cert || !tls_key)
    throw new ConfigError("TLS needs both --tls-cert and --tls-key. Add the missing one.");
  const tls = { cert: readNamedFile("--tls-cert", tls_cert), key: readNamedFile("--tls-key", tls_key) };
  try {
    createSecureContext(tls);
  } catch (error) {
    const cause = (error as Error).message;
    throw new ConfigError(
      `--tls-cert and --tls-key cannot be used (${cause}). Give a PEM certificate and its own key.`,
    );
  }
  return tls;
}

export function loadCa(flag: string, path: string): Buffer {
  const pem = readNamedFile(flag, path);
  try {
    // Parsed only to fail now, where TLS itself would silently trust nothing.
    new X509Certificate(pem.toString());
  } catch {
    throw new ConfigError(`${flag}: ${path} holds no PEM certificate. Give the certificate of the CA.`);
  }
  return pem;
}
