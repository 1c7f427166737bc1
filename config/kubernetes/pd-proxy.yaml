# Set the image, the connector and the selectors, then: kubectl apply -n NAMESPACE -f pd-proxy.yaml
# The namespace is that of the engines' pods. The replicas need a token for each other first:
#   kubectl create secret generic pd-proxy-admin -n NAMESPACE --from-literal=token=$(openssl rand -hex 24)
apiVersion: v1
kind: ServiceAccount
metadata: { name: pd-proxy }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: pd-proxy }
rules:
  - { apiGroups: [""], resources: [pods], verbs: [list, watch] }
  # The Lease elects the scheduler. Kubernetes cannot limit `create` to one name.
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create] }
  - { apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [pd-proxy], verbs: [get, update] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: pd-proxy }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: pd-proxy }
subjects:
  - { kind: ServiceAccount, name: pd-proxy }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: pd-proxy }
spec:
  replicas: 3
  selector:
    matchLabels: { app: pd-proxy }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app: pd-proxy }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8000" }
    spec:
      serviceAccountName: pd-proxy
      # Longer than --shutdown-delay and --drain-timeout together.
      terminationGracePeriodSeconds: 630
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: pd-proxy }
      containers:
        - name: pd-proxy
          # Build it from the Dockerfile, and push it to a registry of your own.
          image: registry.example.com/pd-proxy:0.1.0
          args:
            - --connector=nixl
            - --prefill-selector=app=vllm,role=prefill
            - --decode-selector=app=vllm,role=decode
            # Time for every node to stop sending new connections here.
            - --shutdown-delay=10
            - --drain-timeout=600
            # Replicas follow the one that schedules through its admin port.
            - --scheduler=kubernetes:pd-proxy
            - --admin-port=8001
            - --admin-host=0.0.0.0
          env:
            - name: PD_PROXY_ADMIN_TOKEN
              valueFrom: { secretKeyRef: { name: pd-proxy-admin, key: token } }
          envFrom:
            # For PD_PROXY_API_KEY and OPENAI_API_KEY.
            - secretRef: { name: pd-proxy, optional: true }
          ports:
            - { name: http, containerPort: 8000 }
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /ready, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: { path: /health, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 1Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
---
apiVersion: v1
kind: Service
metadata: { name: pd-proxy }
spec:
  selector: { app: pd-proxy }
  ports:
    - { name: http, port: 8000, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: pd-proxy }
spec:
  maxUnavailable: 1
  # With no usable engines no replica is ready, and that must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: pd-proxy }
