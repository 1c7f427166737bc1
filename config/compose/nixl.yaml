# Two vLLM engines with NIXL, and the proxy on port 8000. docs/deployment.md lists the variables.
#   MODEL=Qwen/Qwen3-0.6B docker compose -f config/compose/nixl.yaml up --build
# Everything uses the host's network, so the address that an engine advertises is one that its peer can dial.
name: pd-proxy-nixl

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
      - '--kv-transfer-config={"kv_connector":"NixlConnector","kv_role":"kv_producer"}'
    environment:
      # NIXL binds and advertises this address, and ignores VLLM_HOST_IP.
      VLLM_NIXL_SIDE_CHANNEL_HOST: ${PREFILL_IP:-127.0.0.1}
      VLLM_NIXL_SIDE_CHANNEL_PORT: 5600
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, device_ids: ["${PREFILL_GPU:-0}"], capabilities: [gpu] }]

  decode:
    <<: *engine
    command:
      - --host=${DECODE_IP:-127.0.0.1}
      - --port=8020
      - '--kv-transfer-config={"kv_connector":"NixlConnector","kv_role":"kv_consumer"}'
    environment:
      VLLM_NIXL_SIDE_CHANNEL_HOST: ${DECODE_IP:-127.0.0.1}
      VLLM_NIXL_SIDE_CHANNEL_PORT: 5700
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, device_ids: ["${DECODE_GPU:-1}"], capabilities: [gpu] }]

  proxy:
    build: ../..
    network_mode: host
    environment:
      PD_PROXY_CONNECTOR: nixl
      PD_PROXY_PREFILL: ${PREFILL_IP:-127.0.0.1}:8010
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
