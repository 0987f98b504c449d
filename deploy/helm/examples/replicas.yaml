# On top of sidecar.yaml: three such pods, which share their records, budgets and rate limits in a Redis that you run.
# First: kubectl create secret generic toolgate-redis --from-literal=password=...
replicaCount: 3
existingSecrets: [toolgate-redis]
config:
  store:
    redis: { url: "redis://toolgate-redis:6379", password: "${secrets.redis}" }
  secrets:
    redis: { file: /run/secrets/toolgate-redis/password }
