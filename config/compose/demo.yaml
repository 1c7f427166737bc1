# docker compose -f config/compose/demo.yaml up --build
# The API is on port 8000. The status page is at http://localhost:8001, with any user name and the password "demo".
name: pd-proxy-demo
services:
  proxy:
    build: ../..
    command: [demo, --traffic, "5"]
    environment:
      PD_PROXY_ADMIN_PORT: 8001
      # A published port does not reach the container's loopback, and any other address needs a token.
      PD_PROXY_ADMIN_HOST: 0.0.0.0
      PD_PROXY_ADMIN_TOKEN: ${ADMIN_TOKEN:-demo}
      PD_PROXY_DRAIN_TIMEOUT: 10
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:8001:8001"]
    stop_grace_period: 15s
    read_only: true
    cap_drop: [ALL]
