# The name of the chart's objects. Default: the release's name.
fullnameOverride: ""

# For `command` upstreams, build on the Dockerfile's target `stdio`.
image:
  repository: toolgate
  tag: "" # default: the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# More than one needs `config.store.redis`.
replicaCount: 1

# The gateway's toolgate.yaml. The chart sets `listen`, `admin`, `policies` and `store.file`. It fills in these if you do not:
#   public_url   the Ingress's host, or else the Service
#   auth         no credential is accepted
#   upstreams    `server`, at http://127.0.0.1:9000/mcp
# Put quotes around texts such as "no", and around numbers of more than 15 digits, or Helm changes them.
config:
  unlisted_tools: tool_error
  shutdown: { delay: 5s, grace: 20s } # together less than terminationGracePeriodSeconds
  limits: { buffered: 32MiB, streams: 2500 } # to stay under the container's 256Mi

# Each caller's quotas, unless `config.store` has them. Four callers at both quotas leave room for the rest.
quotas:
  # For a volume of 2 GiB. The first is about 100,000 writes within their ttl.
  embedded: { record_quota: 128MiB, result_quota: 64MiB }
  # For a Redis of 400 MB. The first is about 35,000 writes.
  redis: { record_quota: 48MiB, result_quota: 16MiB }

# Policy files and lock files by their names, each as text, since Helm would read `NO` as false and round large numbers.
# Without any, every call is refused.
# From a file: --set-file 'policies.orders\.yaml=policies/orders.yaml'
policies: {}

# A ConfigMap of your own that has toolgate.yaml and the policies. The chart then makes none, and uses `config` only to tell
# whether there is a Redis.
existingConfigMap: ""

# The names of Secrets that exist already. Each key is mounted at /run/secrets/NAME/KEY, for `secrets` in the config.
existingSecrets: []
# The gateway's environment, as in a container.
env: []
envFrom: []

# Your MCP server, as a container in the gateway's pod. Have it listen on 127.0.0.1 only. Without an `image`, there is none.
# It takes any field of a container.
server:
  image: ""
  resources:
    requests: { cpu: 100m, memory: 128Mi }
    limits: { memory: 512Mi }
# How long the pod waits for that server to listen before it starts the gateway.
serverStartTimeout: 2m

resources:
  requests: { cpu: 100m, memory: 64Mi }
  limits: { memory: 256Mi }

# The volume of the embedded store. Write records must outlive the pod, or a retry after a restart runs its write again. So
# the claim is kept when the release is uninstalled, or moves to Redis.
persistence:
  size: 2Gi
  storageClassName: ""
  name: "" # default: the name of the other objects
  existingClaim: ""

# Volumes for the pod, and their mounts in the gateway's container, such as a stdio server's data.
extraVolumes: []
extraVolumeMounts: []

serviceAccountName: ""
# Gives the gateway alone the pod's token, with which it fetches the cluster's keys to check callers' service-account tokens.
mountServiceAccountToken: false

terminationGracePeriodSeconds: 35
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []

# These meet the `restricted` pod security level.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: { drop: [ALL] }

# With it, even a server that listens on every address can be reached only through the gateway.
networkPolicy:
  enabled: true
  clients: [] # the peers that may call the gateway; default: all
  monitoringNamespace: monitoring # only this one reaches the admin port

# It is made only for several replicas.
podDisruptionBudget:
  maxUnavailable: 1

ingress:
  enabled: false
  host: ""
  className: ""
  tlsSecretName: ""
  annotations: {}

prometheus:
  annotations: true # prometheus.io/scrape, for a Prometheus that finds pods by it
  podMonitor: false # these two need the Prometheus Operator
  rules: false
  labels: {} # by which your Prometheus selects them
