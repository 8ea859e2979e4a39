# Penstock's roles, for a Kafka, a Cassandra and an S3 that you already run. See docs/deploying.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [ingest.yaml, worker.yaml, query.yaml]

images:
  - name: penstock
    newTag: 0.1.0

configMapGenerator:
  - name: penstock
    literals:
      - PENSTOCK_ENVIRONMENT=prod
      - PENSTOCK_KAFKA=kafka:9092
      - PENSTOCK_CASSANDRA=cassandra:9042
      - PENSTOCK_BLOBS=s3://penstock
      - PENSTOCK_S3_REGION=us-east-1
      - PENSTOCK_LOG_FORMAT=json

labels:
  - pairs: {app.kubernetes.io/name: penstock}
    includeSelectors: true

patches:
  - path: every-role.yaml
    target: {kind: Deployment}
