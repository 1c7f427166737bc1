groups:
  - name: pd-proxy
    rules:
      - alert: PdProxyDown
        expr: up{job="pd-proxy"} == 0 or absent(up{job="pd-proxy"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "pd-proxy {{ $labels.instance }} cannot be scraped"
          description: Check that it runs. With --api-key, Prometheus needs a key too.

      - alert: PdProxyRoleMissing
        expr: pd_proxy_pool_ready{job="pd-proxy"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "On {{ $labels.instance }}, the pool {{ $labels.pool }} lacks a usable engine in one of its roles"
          description: The status page of that replica gives each engine's reason.

      # By outcome, because a stream that fails after its first token has status 200.
      - alert: PdProxyRequestsFailing
        expr: |
          sum(rate(pd_proxy_requests_total{job="pd-proxy",
            outcome=~"internal_error|bad_prefill_reply|engine_failed|no_engine_available|engine_timeout"}[5m]))
          / sum(rate(pd_proxy_requests_total{job="pd-proxy"}[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail on the server's side"
          description: The status page lists the recent faults and their fixes.

      - alert: PdProxyUnscheduled
        expr: pd_proxy_scheduler_state{job="pd-proxy", state="alone"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} places requests without the scheduler"
          description: It serves, with a longer time to first token. Its log says why it cannot follow.

      - alert: PdProxyEngineOut
        expr: max by (pool, engine, role) (pd_proxy_engine_up{job="pd-proxy"} == 0 unless pd_proxy_engine_draining == 1)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.role }} engine {{ $labels.engine }} takes no work"
          description: The status page says why. If it crashed, run pd-proxy explain on its log.

      - alert: PdProxyLinkBroken
        expr: max by (pool, prefill, decode) (pd_proxy_link_state{job="pd-proxy", state="broken"})
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "KV does not move from {{ $labels.prefill }} to {{ $labels.decode }}"
          description: The status page and pd-proxy doctor name the cause and the fix.

      - alert: PdProxyShedding
        expr: sum(rate(pd_proxy_requests_total{job="pd-proxy", outcome=~"overloaded|engine_busy"}[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Requests are turned away for lack of room
          description: Add engines, or raise --max-in-flight, --max-queued or --max-held-bytes.

      # Set this threshold to suit your prompts.
      - alert: PdProxyFirstTokenSlow
        expr: histogram_quantile(0.95, sum by (le) (rate(pd_proxy_first_token_seconds_bucket{job="pd-proxy"}[5m]))) > 10
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: One stream in twenty waits over 10 s for its first token
          description: Compare the dashboard's queue and prefill times. A long queue calls for more prefill engines.

      - alert: PdProxyLegsDetached
        expr: max by (pool, engine) (pd_proxy_engine_detached_legs{job="pd-proxy"}) > 128
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.engine }} has many legs that no caller waits for"
          description: At --max-detached-legs it gets no new work. Check its links and its own queue.
