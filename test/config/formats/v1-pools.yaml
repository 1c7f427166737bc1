host: 127.0.0.13
port: 9000
policy: least_load
kv_hold_timeout: 100
prefill: http://127.0.0.13:8010 8998
decode: http://127.0.0.13:8020
pools:
  - name: large
    connector: nixl
    prefill: [http://127.0.0.13:8011]
    decode:
      - url: http://127.0.0.13:8020
        dp_size: 2
  - name: small
    engines:
      - url: http://127.0.0.13:8010
        name: s0
    engines_dns: http://127.0.0.13:8011
