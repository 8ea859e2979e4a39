# A whole cluster and its monitoring on one machine. Run compose/make-secrets.sh first; see docs/deploying.md.
name: penstock

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

x-penstock: &penstock
  <<: *service
  image: penstock:0.1.0
  pull_policy: never
  read_only: true
  cap_drop: [ALL]

x-role: &role
  <<: *penstock
  # 10 s for requests in progress, then 15 s for a worker's last flushes.
  stop_grace_period: 30s
  depends_on:
    kafka: {condition: service_healthy}
    cassandra: {condition: service_healthy}
    bucket: {condition: service_completed_successfully}

x-admin-token: &admin-token
  PENSTOCK_ADMIN_TOKEN: ${PENSTOCK_ADMIN_TOKEN:?run deploy/compose/make-secrets.sh}

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: penstock
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?run deploy/compose/make-secrets.sh}

x-settings: &settings
  <<: [*admin-token, *s3-keys]
  PENSTOCK_ENVIRONMENT: compose
  PENSTOCK_KAFKA: kafka:9092
  PENSTOCK_CASSANDRA: cassandra:9042
  PENSTOCK_BLOBS: s3://penstock
  PENSTOCK_S3_ENDPOINT: http://s3:8333
  PENSTOCK_S3_ALLOW_HTTP: "true"
  PENSTOCK_LOG_FORMAT: json
  PENSTOCK_OTLP_LOGS: http://loki:3100/otlp/v1/logs

x-health: &health
  interval: 5s
  start_period: 3m

services:
  ingest:
    <<: *role
    environment:
      <<: *settings
      PENSTOCK_ROLES: ingest

  worker:
    <<: *role
    environment:
      <<: *settings
      PENSTOCK_ROLES: worker

  query:
    <<: *role
    environment:
      <<: *settings
      PENSTOCK_ROLES: query

  # One address for all routes.
  gateway:
    <<: *service
    image: nginxinc/nginx-unprivileged:1.28-alpine
    cap_drop: [ALL]
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./compose/gateway.conf:/etc/nginx/conf.d/default.conf:ro"]
    depends_on:
      ingest: {condition: service_healthy}
      query: {condition: service_healthy}

  kafka:
    <<: *service
    image: apache/kafka:4.4.0
    stop_grace_period: 1m
    # The image adds these to the mounted file. Penstock's own topics ask for a sync of each write.
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
    volumes:
      - ./local/kafka/server.properties:/mnt/shared/config/server.properties:ro
      - kafka:/var/lib/kafka/data
    healthcheck:
      <<: *health
      test: [CMD, bash, -c, ": </dev/tcp/kafka/9092"]

  cassandra:
    <<: *service
    image: cassandra:5.0.9
    stop_grace_period: 1m
    # A copy, because the image's script writes the two addresses into the file.
    entrypoint: [sh, -c, "cp /mnt/cassandra.yaml /etc/cassandra/ && exec docker-entrypoint.sh cassandra -f"]
    environment:
      CASSANDRA_LISTEN_ADDRESS: 127.0.0.1
      CASSANDRA_RPC_ADDRESS: cassandra
      MAX_HEAP_SIZE: 2G
    volumes:
      - ./local/cassandra/cassandra.yaml:/mnt/cassandra.yaml:ro
      - cassandra:/var/lib/cassandra
    healthcheck:
      <<: *health
      test: [CMD, bash, -c, ": </dev/tcp/cassandra/9042"]

  s3:
    <<: *service
    # 4.18 keeps two cores busy while idle.
    image: chrislusf/seaweedfs:4.09
    stop_grace_period: 1m
    # The image's script would reserve each volume's full size on disk.
    entrypoint: [weed, server]
    # Its other servers ask for no key, so only S3 listens beyond the container.
    command:
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
    environment: *s3-keys
    volumes: ["s3:/data"]

  # The first to need Penstock's image, so it builds it for all.
  bucket:
    <<: *penstock
    build: {context: .., dockerfile: deploy/Dockerfile}
    pull_policy: build
    restart: "no"
    entrypoint: [/mnt/make-bucket.sh, "http://s3:8333/penstock"]
    environment: *s3-keys
    volumes: ["./compose/make-bucket.sh:/mnt/make-bucket.sh:ro"]
    healthcheck: {disable: true}
    depends_on: [s3]

  tokens:
    <<: *penstock
    restart: "no"
    # The volume's owner, in Prometheus's group.
    user: "0:65534"
    entrypoint: [/mnt/make-tokens.sh, /run/secrets]
    environment:
      <<: *admin-token
      PENSTOCK_URL: http://query:8080
    volumes:
      - ./compose/make-tokens.sh:/mnt/make-tokens.sh:ro
      - tokens:/run/secrets
    healthcheck: {disable: true}
    depends_on:
      query: {condition: service_healthy}

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    user: "65534:65534"
    cap_drop: [ALL]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - tokens:/run/secrets:ro
      - prometheus:/prometheus
    depends_on:
      tokens: {condition: service_completed_successfully}

  alertmanager:
    <<: *service
    image: prom/alertmanager:v0.28.1
    cap_drop: [ALL]
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./alertmanager:/etc/alertmanager:ro
      - alertmanager:/alertmanager

  loki:
    <<: *service
    image: grafana/loki:3.5.5
    cap_drop: [ALL]
    command:
      - -config.file=/etc/loki/local-config.yaml
      - -reporting.enabled=false
      - -store.retention=336h
      - -compactor.retention-enabled=true
      - -compactor.delete-request-store=filesystem
    volumes: ["loki:/loki"]

  grafana:
    <<: *service
    image: grafana/grafana:12.2.0
    cap_drop: [ALL]
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run deploy/compose/make-secrets.sh}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/var/lib/grafana/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  alertmanager:
  cassandra:
  grafana:
  kafka:
  loki:
  prometheus:
  s3:
  tokens:
