// Spans through the OpenTelemetry SDK, whose exporter and resource read their OTEL_* variables by themselves.
// Like the log, a span holds no prompt, no key and no text of an engine's.

import {
  type Context,
  DiagLogLevel,
  defaultTextMapGetter,
  defaultTextMapSetter,
  diag,
  ROOT_CONTEXT,
  type Span,
  SpanKind,
  SpanStatusCode,
  type Tracer,
  trace,
} from "@opentelemetry/api";
import { W3CTraceContextPropagator } from "@opentelemetry/core";
import { OTLPExporterBase } from "@opentelemetry/otlp-exporter-base";
import {
  convertLegacyHttpOptions,
  createOtlpHttpExportDelegate,
} from "@opentelemetry/otlp-exporter-base/node-http";
import {
  JsonTraceSerializer,
  ProtobufTraceSerializer,
  TraceExporterMetricsHelper,
} from "@opentelemetry/otlp-transformer";
import {
  defaultResource,
  detectResources,
  envDetector,
  resourceFromAttributes,
} from "@opentelemetry/resources";
import { BatchSpanProcessor, type SpanExporter, TracerProvider } from "@opentelemetry/sdk-trace";
import { inBackground } from "./background.ts";
import type { Logger } from "./log.ts";
import type { RequestRecord } from "./record.ts";
import type { TracedLeg, TraceHeaders, Tracing } from "./tracing.ts";
import { batchingFromEnvironment, samplerFromEnvironment } from "./tracing-settings.ts";

type Protocol = "http/protobuf" | "http/json";

const propagator = new W3CTraceContextPropagator();
const parentIn = (headers: TraceHeaders) => propagator.extract(ROOT_CONTEXT, headers, defaultTextMapGetter);

function exporterFor(protocol: Protocol): SpanExporter {
  const [contentType, serializer] =
    protocol === "http/json"
      ? ["application/json", JsonTraceSerializer]
      : ["application/x-protobuf", ProtobufTraceSerializer];
  const options = convertLegacyHttpOptions({}, "TRACES", "v1/traces", { "Content-Type": contentType });
  return new OTLPExporterBase(
    createOtlpHttpExportDelegate(
      options,
      serializer,
      "otlp_http_span_exporter",
      TraceExporterMetricsHelper,
      undefined,
    ),
  );
}

export class OtlpTracing implements Tracing {
  readonly #provider: TracerProvider;
  readonly #tracer: Tracer;
  readonly #logger: Logger;

  constructor(protocol: Protocol, logger: Logger) {
    this.#logger = logger;
    const warn = (message: string) => logger.warn(`tracing: ${message}`);
    diag.setLogger({ error: warn, warn, info() {}, debug() {}, verbose() {} }, DiagLogLevel.WARN);
    this.#provider = new TracerProvider({
      resource: defaultResource()
        .merge(resourceFromAttributes({ "service.name": "pd-proxy" }))
        .merge(detectResources({ detectors: [envDetector] })),
      spanProcessors: [
        new BatchSpanProcessor({ exporter: exporterFor(protocol), ...batchingFromEnvironment() }),
      ],
      sampler: samplerFromEnvironment(),
    });
    this.#tracer = this.#provider.getTracer("pd-proxy");
  }

  startRequest(method: string, route: string, headers: TraceHeaders): (record: RequestRecord) => void {
    const span = this.#start(`${method} ${route}`, SpanKind.SERVER, parentIn(headers), headers);
    return (record) => {
      const { status = 0, outcome } = record;
      span.setAttributes({
        "http.request.method": method,
        "http.route": record.route,
        "http.response.status_code": status,
        "client.address": record.client_address,
        "pd_proxy.request_id": record.request_id,
        "pd_proxy.outcome": outcome,
        "pd_proxy.pool": record.attempts.at(-1)?.pool,
        "pd_proxy.stream": record.stream,
        "pd_proxy.fallback": record.fallback,
        "pd_proxy.attempts": record.attempts.length,
        "pd_proxy.queue_ms": record.queue_ms,
        "pd_proxy.first_token_ms": record.first_token_ms,
      });
      const failedInStream = status === 200 && outcome !== "ok" && outcome !== "client_closed";
      if (status >= 500 || failedInStream) fail(span, outcome);
      span.end();
    };
  }

  followLeg({ engine, rank, method, path, result }: TracedLeg, headers: TraceHeaders): void {
    const parent = parentIn(headers);
    // A link check belongs to no request.
    if (!trace.getSpanContext(parent)) return;
    const span = this.#start(engine.role, SpanKind.CLIENT, parent, headers).setAttributes({
      "http.request.method": method,
      "url.full": engine.url + path.replace(/\?.*/, ""),
      "pd_proxy.engine": engine.name,
      "pd_proxy.rank": rank,
    });
    const ended = result.then((ending) => {
      const { kind = "ok", summary } = typeof ending === "string" ? {} : ending;
      span.setAttribute("pd_proxy.outcome", kind);
      if (kind !== "ok" && kind !== "stopped") fail(span, kind, summary);
      span.end();
    });
    inBackground(ended, this.#logger);
  }

  stop(): Promise<void> {
    return this.#provider.shutdown().catch((error) => diag.warn(`the last spans were not sent (${error})`));
  }

  #start(name: string, kind: SpanKind, parent: Context, headers: TraceHeaders): Span {
    const span = this.#tracer.startSpan(name, { kind }, parent);
    // It is written again below if it came with a sound parent.
    headers.tracestate = undefined;
    propagator.inject(trace.setSpan(parent, span), headers, defaultTextMapSetter);
    return span;
  }
}

function fail(span: Span, type: string, message?: string): void {
  span.setAttribute("error.type", type).setStatus({ code: SpanStatusCode.ERROR, message });
}
