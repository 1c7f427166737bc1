# Puts the proxy's Service behind a Gateway. Set the Gateway's name and the host name, then:
#   kubectl apply -n NAMESPACE -f httproute.yaml
# Require keys of callers first. The Service leaves out the admin port, so no route reaches that.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: { name: pd-proxy }
spec:
  parentRefs: [{ name: gateway }]
  hostnames: [llm.example.com]
  rules:
    - matches:
        # Add the other routes that callers need. /metrics is best left out.
        - path: { type: PathPrefix, value: /v1 }
        - path: { type: Exact, value: /tokenize }
        - path: { type: Exact, value: /detokenize }
      backendRefs: [{ name: pd-proxy, port: 8000 }]
      # The proxy keeps the deadlines. A gateway's default would cut long answers, and requests that a pause holds.
      timeouts: { request: 0s }
