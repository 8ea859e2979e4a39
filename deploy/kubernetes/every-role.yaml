# What the roles' Deployments share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-role
spec:
  minReadySeconds: 5
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    spec:
      # 5 s of preStop, 10 s for requests in progress, and 15 s for a worker's last flushes.
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      # They would add variables that begin PENSTOCK_, as settings do.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: penstock}
          matchLabelKeys: [pod-template-hash]
      containers:
        - name: penstock
          envFrom:
            - configMapRef: {name: penstock}
            - secretRef: {name: penstock}
          env:
            - name: PENSTOCK_INSTANCE
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: http, containerPort: 8080}
          # The first start makes a keyspace and a topic, with a minute for each.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 90
          # Not /ready: a restart does not bring a backend back.
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # Longer than the deadlines of the two backend calls that it makes.
          readinessProbe:
            httpGet: {path: /ready, port: http}
            timeoutSeconds: 10
          # SIGTERM closes the port at once, so the Services must have dropped the pod by then.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          # Connections and Kafka's buffers come on top of --memory-bytes (384 MiB).
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
