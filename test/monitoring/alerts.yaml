# For `promtool test rules`. Each case says which alerts fire after a quarter of an hour.
rule_files: [../../config/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a sound fleet, with a draining engine and callers' mistakes
    interval: 1m
    input_series:
      - { series: 'up{job="pd-proxy", instance="a"}', values: 1x15 }
      - { series: 'pd_proxy_pool_ready{job="pd-proxy", instance="a", pool="default"}', values: 1x15 }
      - {
          series: 'pd_proxy_engine_up{job="pd-proxy", instance="a", role="prefill", engine="p"}',
          values: 1x15,
        }
      - {
          series: 'pd_proxy_engine_up{job="pd-proxy", instance="a", role="decode", engine="d"}',
          values: 1x15,
        }
      - {
          series: 'pd_proxy_engine_up{job="pd-proxy", instance="a", role="decode", engine="e"}',
          values: 0x15,
        }
      - {
          series: 'pd_proxy_engine_draining{job="pd-proxy", instance="a", role="decode", engine="e"}',
          values: 1x15,
        }
      - {
          series: 'pd_proxy_link_state{job="pd-proxy", prefill="p", decode="d", state="proven"}',
          values: 1x15,
        }
      - { series: 'pd_proxy_requests_total{job="pd-proxy", outcome="invalid_json"}', values: 0+60x15 }
      - { series: 'pd_proxy_requests_total{job="pd-proxy", outcome="engine_failed"}', values: 0+1x15 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 15m, exp_samples: [] }

  - name: no replica at all
    interval: 1m
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{alertname="PdProxyDown"}', value: 1 }]

  - name: everything at once; replica b has discovered no engine
    interval: 1m
    input_series:
      - { series: 'up{job="pd-proxy", instance="c"}', values: 0x15 }
      - { series: 'pd_proxy_scheduler_state{job="pd-proxy", instance="a", state="alone"}', values: 1x15 }
      - { series: 'pd_proxy_pool_ready{job="pd-proxy", instance="a", pool="default"}', values: 0x15 }
      - { series: 'pd_proxy_pool_ready{job="pd-proxy", instance="b", pool="default"}', values: 0x15 }
      - {
          series: 'pd_proxy_engine_up{job="pd-proxy", instance="a", role="prefill", engine="p"}',
          values: 1x15,
        }
      - {
          series: 'pd_proxy_engine_up{job="pd-proxy", instance="a", role="decode", engine="d"}',
          values: 0x15,
        }
      - { series: 'pd_proxy_engine_detached_legs{job="pd-proxy", engine="d"}', values: 200x15 }
      - {
          series: 'pd_proxy_link_state{job="pd-proxy", prefill="p", decode="d", state="broken"}',
          values: 1x15,
        }
      - {
          series: 'pd_proxy_requests_total{job="pd-proxy", status="200", outcome="engine_failed"}',
          values: 0+10x15,
        }
      - {
          series: 'pd_proxy_requests_total{job="pd-proxy", status="429", outcome="overloaded"}',
          values: 0+60x15,
        }
      - { series: 'pd_proxy_first_token_seconds_bucket{job="pd-proxy", le="10"}', values: 0+8x15 }
      - { series: 'pd_proxy_first_token_seconds_bucket{job="pd-proxy", le="30"}', values: 0+10x15 }
      - { series: 'pd_proxy_first_token_seconds_bucket{job="pd-proxy", le="+Inf"}', values: 0+10x15 }
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="PdProxyDown"}', value: 1 }
          - { labels: '{alertname="PdProxyUnscheduled"}', value: 1 }
          - { labels: '{alertname="PdProxyRoleMissing"}', value: 2 }
          - { labels: '{alertname="PdProxyRequestsFailing"}', value: 1 }
          - { labels: '{alertname="PdProxyEngineOut"}', value: 1 }
          - { labels: '{alertname="PdProxyLinkBroken"}', value: 1 }
          - { labels: '{alertname="PdProxyShedding"}', value: 1 }
          - { labels: '{alertname="PdProxyFirstTokenSlow"}', value: 1 }
          - { labels: '{alertname="PdProxyLegsDetached"}', value: 1 }
