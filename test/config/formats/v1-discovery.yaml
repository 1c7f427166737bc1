# Format 1, with the keys of Mooncake, of link checks, and of DNS and Kubernetes discovery.
host: 127.0.0.13
port: 9000
dispatch: concurrent
fallback: decode-only
local_prefill_below: 256
probe: true
skip_link_checks: true
prefill_dns:
  - url: 127.0.0.13:8010
    bootstrap_port: 8998
decode_dns: 127.0.0.13:8020
dns_interval: 2s
prefill_selector: app=vllm,role=prefill
decode_selector: app=vllm,role=decode
namespace: llm
kubernetes_api: http://127.0.0.13:6443
kubernetes_token_file: ../tls/token
kubernetes_ca: ../tls/cert.pem
