apiVersion: apps/v1
kind: Deployment
metadata:
  name: penstock-query
  labels: {app.kubernetes.io/component: query}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: query}
  template:
    metadata:
      labels: {app.kubernetes.io/component: query}
    spec:
      containers:
        - name: penstock
          image: penstock
          args: [serve, --roles=query]
---
apiVersion: v1
kind: Service
metadata:
  name: penstock-query
  labels: {app.kubernetes.io/component: query}
spec:
  selector: {app.kubernetes.io/component: query}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: penstock-query
  labels: {app.kubernetes.io/component: query}
spec:
  maxUnavailable: 1
  # While a backend is down no pod is ready, which must not stop a node from draining.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: query}
