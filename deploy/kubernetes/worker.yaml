apiVersion: apps/v1
kind: Deployment
metadata:
  name: penstock-worker
  labels: {app.kubernetes.io/component: worker}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/component: worker}
    spec:
      containers:
        - name: penstock
          image: penstock
          args: [serve, --roles=worker]
---
apiVersion: v1
kind: Service
metadata:
  name: penstock-worker
  labels: {app.kubernetes.io/component: worker}
spec:
  # Only for finding their metrics.
  clusterIP: None
  selector: {app.kubernetes.io/component: worker}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: penstock-worker
  labels: {app.kubernetes.io/component: worker}
spec:
  maxUnavailable: 1
  # While a backend is down no pod is ready, which must not stop a node from draining.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: worker}
