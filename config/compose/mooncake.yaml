# Two vLLM engines with Mooncake over TCP, and the proxy on port 8000. docs/deployment.md lists the variables.
#   MODEL=Qwen/Qwen3-0.6B docker compose -f config/compose/mooncake.yaml up --build
# Everything uses the host's network, so the address that an engine advertises is one that its peer can dial.
name: pd-proxy-mooncake

x-engine: &engine
  image: ${VLLM_IMAGE:-vllm/vllm-openai:v0.32.0}
  entrypoint: [vllm, serve, "${MODEL:?Set MODEL to the model to serve}", --enable-prompt-tokens-details]
  network_mode: host
  ipc: host
  volumes: ["models:/root/.cache/huggingface"]
  restart: unless-stopped

services:
  prefill:
    <<: *engine
    command:
      - --host=${PREFILL_IP:-127.0.0.1}
      - --port=8010
      - '--kv-transfer-config={"kv_connector":"MooncakeConnector","kv_role":"kv_producer","kv_connector_extra_config":{"mooncake_protocol":"tcp"}}'
    environment:
      VLLM_HOST_IP: ${PREFILL_IP:-127.0.0.1}
      VLLM_MOONCAKE_BOOTSTRAP_PORT: 8998
      MC_FORCE_TCP: 1
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, device_ids: ["${PREFILL_GPU:-0}"], capabilities: [gpu] }]

  decode:
    <<: *engine
    command:
      - --host=${DECODE_IP:-127.0.0.1}
      - --port=8020
      - '--kv-transfer-config={"kv_connector":"MooncakeConnector","kv_role":"kv_consumer","kv_connector_extra_config":{"mooncake_protocol":"tcp"}}'
    environment:
      # The prefill engine pushes KV to this address. A wrong one passes every health check, and hangs.
      VLLM_HOST_IP: ${DECODE_IP:-127.0.0.1}
      MC_FORCE_TCP: 1
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, device_ids: ["${DECODE_GPU:-1}"], capabilities: [gpu] }]

  proxy:
    build: ../..
    network_mode: host
    environment:
      PD_PROXY_CONNECTOR: mooncake
      PD_PROXY_PREFILL: ${PREFILL_IP:-127.0.0.1}:8010 8998
      PD_PROXY_DECODE: ${DECODE_IP:-127.0.0.1}:8020
      PD_PROXY_ADMIN_PORT: 8001
      PD_PROXY_DRAIN_TIMEOUT: 600
    # Compose then stops the engines only once the proxy has drained.
    depends_on: [prefill, decode]
    stop_grace_period: 620s
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]

volumes:
  models:
