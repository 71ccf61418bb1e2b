# Build the image from the repository's Dockerfile, and push it to a registry of your own.
image:
  repository: copac
  tag: local
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The Secret that holds the files of the kit. By default it is RELEASE-kit.
kitSecret: ""

# The volume for the state. It is kept when the release is uninstalled.
state:
  size: 10Gi
  storageClass: ""
  existingClaim: ""

# Options of `copac center`, in seconds. The grace is longer than the command's own, since a site's
# pod may take several minutes to move to another node.
options:
  grace: 900
  step-timeout: 3600

# A second Service, RELEASE-external, with the gRPC port alone, for sites outside the cluster.
external:
  enabled: false
  type: LoadBalancer
  port: 7070
  annotations: {}

networkPolicy:
  enabled: true
  # The peers that may reach the gRPC port. With none listed, all may try, and each needs a kit.
  grpcFrom: []
  # The peers that may reach the live page. With none listed, only `kubectl port-forward` does.
  httpFrom: []

# A ServiceMonitor and alerts for the Prometheus Operator.
monitoring:
  enabled: false
  # Where Prometheus runs, which the network policy lets in.
  namespace: monitoring
  # The labels by which Prometheus selects its monitors and rules.
  labels: {}
  interval: 30s
  # A name of the Service that is in the center's certificate. By default RELEASE.NAMESPACE.svc.
  host: ""

# Copies of the store on a volume of their own. The newest `keep` of them are kept.
backup:
  enabled: false
  schedule: "0 2 * * *"
  keep: 14
  volume:
    size: 50Gi
    storageClass: ""
    existingClaim: ""
  resources:
    requests: {cpu: 100m, memory: 128Mi}

resources:
  requests: {cpu: 500m, memory: 1Gi}

# The user and group that it runs as.
user: 10001
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
