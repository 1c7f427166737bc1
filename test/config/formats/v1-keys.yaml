host: 127.0.0.13
port: 9000
connector: nixl
prefill: http://127.0.0.13:8010
decode: http://127.0.0.13:8020
keys:
  - name: chat
    key: sk-chat-example
    weight: 2.5
    priority: -1
  - name: batch
    key: [sk-batch-old, sk-batch-new]
    max_in_flight: 200
    tokens_per_minute: 1500000
