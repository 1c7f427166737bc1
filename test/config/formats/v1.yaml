# Every key of the first released format. Each later release must open this file unchanged.
host: "::"
port: 9000
connector: moriio
transfer_mode: read
policy: round_robin
prefill:
  - url: http://192.0.2.10:8010
    name: p
    bootstrap_port: 8998
    remote_host: 192.0.2.11
    remote_port: 5600
    remote_handshake_port: 6301
    remote_notify_port: 61005
    remote_hosts: [192.0.2.11, 192.0.2.12]
    tp_size: 1
    dp_size: 4
    dp_size_local: 2
decode:
  - http://192.0.2.20:8020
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
tls_cert: /tls/cert.pem
tls_key: /tls/key.pem
engine_ca: /tls/ca.pem
log_level: warn
