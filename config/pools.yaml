# pd-proxy --config pools.yaml
pools:
  - name: large
    connector: nixl
    prefill:
      - http://192.0.2.10:8010
    decode:
      - http://192.0.2.20:8020
  - name: small
    engines:
      - http://192.0.2.30:8000
      - http://192.0.2.31:8000
