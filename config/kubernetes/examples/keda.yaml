# Scales the engines' Deployments with KEDA. Set their names, their limits and Prometheus's address, then:
#   kubectl apply -n NAMESPACE -f keda.yaml
# For a named pool, put its name in `pool`. Give the engines' pods time to finish their requests when they stop.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: { name: vllm-prefill }
spec:
  scaleTargetRef: { name: vllm-prefill }
  minReplicaCount: 1
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      # An engine takes minutes to start, and its prefix cache goes with it.
      behavior:
        scaleDown:
          stabilizationWindowSeconds: 600
          policies: [{ type: Pods, value: 1, periodSeconds: 120 }]
  triggers:
    - type: prometheus
      # One pod for each engine wanted.
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        query: max(pd_proxy_engines_wanted{job="pd-proxy", pool="", role="prefill"})
        threshold: "1"
        # A missing series must not read as no load.
        ignoreNullValues: "false"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: { name: vllm-decode }
spec:
  scaleTargetRef: { name: vllm-decode }
  minReplicaCount: 1
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: 600
          policies: [{ type: Pods, value: 1, periodSeconds: 120 }]
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        query: max(pd_proxy_engines_wanted{job="pd-proxy", pool="", role="decode"})
        threshold: "1"
        ignoreNullValues: "false"
