// Loads the OpenTelemetry SDK, if the environment asks for spans.

import type { Logger } from "./log.ts";
import type { Tracing } from "./tracing.ts";

export async function startTracing(
  environment: Readonly<Record<string, string | undefined>>,
  logger: Logger,
): Promise<Tracing | undefined> {
  const read = (name: string) => environment[`OTEL_${name}`]?.trim().toLowerCase() || undefined;
  const readOtlp = (name: string) => read(`EXPORTER_OTLP_TRACES_${name}`) ?? read(`EXPORTER_OTLP_${name}`);
  const exporters = read("TRACES_EXPORTER") ?? (readOtlp("ENDPOINT") ? "otlp" : "none");
  if (exporters === "none" || read("SDK_DISABLED") === "true") return undefined;
  // These variables are often set for a whole cluster, so one that does not suit is no reason to exit.
  if (!exporters.split(/\s*,\s*/).includes("otlp")) {
    logger.warn(`Tracing is off, because OTEL_TRACES_EXPORTER is ${exporters}. Set it to otlp.`);
    return undefined;
  }
  const protocol = readOtlp("PROTOCOL") ?? "http/protobuf";
  if (protocol !== "http/protobuf" && protocol !== "http/json") {
    logger.warn(
      `Tracing is off, because the OTLP protocol is ${protocol}. Set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL ` +
        "to http/protobuf, and the endpoint to the collector's HTTP port, usually 4318.",
    );
    return undefined;
  }
  const { OtlpTracing } = await import("./tracing-otlp.ts");
  logger.info({ protocol }, "exporting traces");
  return new OtlpTracing(protocol, logger);
}
