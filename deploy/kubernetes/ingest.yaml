apiVersion: apps/v1
kind: Deployment
metadata:
  name: penstock-ingest
  labels: {app.kubernetes.io/component: ingest}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: ingest}
  template:
    metadata:
      labels: {app.kubernetes.io/component: ingest}
    spec:
      containers:
        - name: penstock
          image: penstock
          args: [serve, --roles=ingest]
---
apiVersion: v1
kind: Service
metadata:
  name: penstock-ingest
  labels: {app.kubernetes.io/component: ingest}
spec:
  selector: {app.kubernetes.io/component: ingest}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: penstock-ingest
  labels: {app.kubernetes.io/component: ingest}
spec:
  maxUnavailable: 1
  # While a backend is down no pod is ready, which must not stop a node from draining.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: ingest}
