# The same as: pd-proxy --prefill http://192.0.2.10:8010 8998 --prefill http://192.0.2.10:8011 8999 --decode http://192.0.2.20:8020
connector: mooncake
prefill:
  - url: http://192.0.2.10:8010
    bootstrap_port: 8998 # the engine's VLLM_MOONCAKE_BOOTSTRAP_PORT
  - url: http://192.0.2.10:8011
    bootstrap_port: 8999
decode:
  - http://192.0.2.20:8020
