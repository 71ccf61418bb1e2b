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

# The host must be one that the center's certificate names.
center:
  host: center
  port: 7070

# The table is a file on a volume, unless `database.url` is set.
table:
  file: table.csv
  # Any source of a volume, such as {persistentVolumeClaim: {claimName: exports}}, which is mounted
  # read-only. By default it is the claim RELEASE-table.
  volume: {}

database:
  # A SQLAlchemy URL with no password, such as postgresql+psycopg://copac@db.example.org/ehr.
  url: ""
  query: ""
  # The Secret that holds the password, under this key.
  passwordSecret: ""
  passwordKey: password
  # The port that the network policy lets the player reach.
  port: 5432

# The text of the site's dictionary, as from --set-file dictionary=FILE.
dictionary: ""

# Options of `copac player`, such as {label: disease, group: patient_id, exclude: [name, phone]}.
options: {}

# The player accepts no connection. It may reach DNS, the center's port and the database's port.
networkPolicy:
  enabled: true
  # The peers that it may reach on those two ports, such as [{ipBlock: {cidr: 192.0.2.10/32}}].
  # With none listed, it may reach any.
  centerTo: []
  databaseTo: []
  # Further rules, as for a proxy.
  extraEgress: []

# As in a pod: for a proxy's variables, say, or a database's certificate.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

resources:
  requests: {cpu: 500m, memory: 1Gi}

# The user and group that it runs as.
user: 10001
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
