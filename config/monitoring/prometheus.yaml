# prometheus --config.file config/monitoring/prometheus.yaml
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  # The alerts expect this job name. With --api-key, add `authorization: {credentials_file: FILE}`.
  - job_name: pd-proxy
    static_configs:
      - targets: ["127.0.0.1:8000"]
