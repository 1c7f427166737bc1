# Format 1. Between them, the v1 files use every key. Each later release must start with them unchanged.
host: 127.0.0.13
port: 9000
connector: moriio
transfer_mode: read
policy: round_robin
prefill:
  - url: http://127.0.0.13:8010
    name: p
    remote_host: 127.0.0.13
    remote_handshake_port: 6301
    remote_notify_port: 61005
    remote_hosts: [127.0.0.13, 127.0.0.14]
    tp_size: 1
    dp_size: 4
    dp_size_local: 2
decode:
  - url: http://127.0.0.13:8020
    remote_handshake_port: 6401
    remote_notify_port: 61105
    drain: true
queue_timeout: 1
connect_timeout: 2
prefill_timeout: 10m
first_token_timeout: 0.5
idle_timeout: none
request_timeout: 1h
kv_hold_timeout: 30s
heartbeat_interval: 500ms
header_timeout: 3
upload_timeout: 4
keep_alive_timeout: 5
shutdown_delay: 0
drain_timeout: 6
max_body_size: 1MiB
max_reply_size: 2048
max_held_bytes: 1 GB
max_in_flight: 7
max_queued: 0
max_detached_legs: 8
api_key: [one, two]
allow_anonymous: true
cors_origin: https://app.example
trusted_proxy: [10.0.0.0/8]
tls_cert: ../tls/cert.pem
tls_key: ../tls/key.pem
engine_ca: ../tls/cert.pem
log_level: warn
registration_port: 9002
registration_host: 127.0.0.13
registration_allow: 127.0.0.0/8
registration_ttl: 20
admin_port: 9001
admin_host: 127.0.0.13
admin_token: three
