connector: nixl
first_token_timeout: 60
prefill_timeout: 600
prefill:
  - http://192.0.2.10:8010
  - http://[2001:db8::11]:8010
decode:
  - http://192.0.2.20:8020
