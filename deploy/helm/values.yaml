# The sampler's config file; docs/configuration.md lists every key, and any other is refused. A change rolls the pods.
# Secrets are refused here: write ${env:NAME} and add NAME to `env`, or name a file from `secrets`.
config:
  kafka:
    brokers: [] # required
    topics: [otlp_spans]
    group_id: tail-sampler
  backends: [] # required, such as [{endpoint: "tempo.tracing:4317", tls: {insecure: true}}]
  http:
    listen: ":8888"
  log:
    format: json
  gateway: # used only with gateway.enabled
    grpc: {enabled: true, endpoint: ":4317"}
    http: {enabled: true, endpoint: ":4318"}
  lookup: # used only with lookup.enabled
    listen: ":3200"
    metrics_listen: ":8888"
    callers: [] # required then, such as [{name: grafana, token_file: /etc/secrets/lookup/token, tenants: ["*"]}]

# The rules document as text (--set-file rules=rules.yaml). A change applies with no restart.
# Left empty: all errors, traces over two seconds, and 1% of the rest.
rules: ""

# Each tenant's own rules, as text by its name (--set-file tenantRules.payments=payments.yaml). See docs/tenants.md.
tenantRules: {}

image:
  repository: ghcr.io/tailrace/tailrace
  tag: "" # default: the chart's appVersion
  digest: "" # sha256:..., which pins the image whatever the tag
  pullPolicy: IfNotPresent

fullnameOverride: ""
serviceAccountAnnotations: {} # of the account that the chart creates; for workload identity, as MSK IAM needs

# Workload settings: from here to `sampler`, each value applies to the sampler, the gateway and lookup.
# The exceptions are `replicas` and `resources`, which apply only to the sampler, since the other two have their own.
# To change one for a single workload, repeat it under `sampler`, `gateway` or `lookup`.
# Labels and annotations there add to these. Any other value replaces the one here.

replicas: 2 # ignored with autoscaling

# The sampler reads its memory limit from the container. Its memory use rises towards that limit, and stays under it.
resources:
  requests: {cpu: 1, memory: 1Gi}
  limits: {memory: 1Gi}

# Names of existing Secrets. Each is mounted at /etc/secrets/<name>/.
secrets: []

# These are written as in a pod's spec. The volume names config, tmp, tenant-rules and secret-<number> are taken.
env: []
envFrom: []
extraVolumeMounts: []
extraVolumes: []
extraContainers: []
initContainers: []

labels: {} # on every object, pods included
annotations: {} # on every object but pods
podLabels: {}
podAnnotations: {}

serviceAccountName: "" # an existing account; left empty, the chart creates one
automountServiceAccountToken: false # Tailrace never calls the Kubernetes API, but an extra container may
imagePullSecrets: []

priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# Pods prefer to spread evenly over each of these node labels.
topologySpreadKeys: [topology.kubernetes.io/zone, kubernetes.io/hostname]

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

# The sampler drains within 10 seconds of SIGTERM.
terminationGracePeriodSeconds: 30

# Workload settings for the sampler alone.
sampler: {}

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# Of the sampler. Needs KEDA. docs/operations.md has the arithmetic.
autoscaling:
  enabled: false
  partitions: null # required: the topic's partition count, beyond which replicas would be idle
  minReplicas: 2
  maxReplicas: null # default: partitions
  trigger: prometheus # or kafka
  cpuUtilization: 70 # percent of the CPU request
  memoryPressure: 60 # percent; with either trigger, but only if prometheus.serverAddress is set
  scaleDownAfterSeconds: 600
  prometheus:
    serverAddress: "" # required for this trigger, and to scale on memory
    unreadRecordsPerReplica: 500000
    authenticationRef: {} # {name: ...} of a KEDA TriggerAuthentication
    metadata: {} # further settings of KEDA's scaler
  kafka:
    recordsPerSecondPerReplica: 100000
    decisionWaitSeconds: 30 # as in the rules
    authenticationRef: {}
    metadata: {}

# An OTLP receiver that writes to Kafka, for those with no collector in front.
gateway:
  enabled: false
  replicas: 2
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 512Mi}
  service:
    # NodePort and LoadBalancer add the Service <name>-otlp, which has only the OTLP ports and gets these settings.
    # LoadBalancer needs a token or client certificates under config.gateway, or loadBalancerSourceRanges.
    type: ClusterIP
    annotations: {}
    loadBalancerClass: "" # only with LoadBalancer
    loadBalancerSourceRanges: [] # only with LoadBalancer
    externalTrafficPolicy: "" # only with LoadBalancer or NodePort
  autoscaling: # needs a metrics server, and not KEDA
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    cpuUtilization: 70 # percent of the CPU request

# A page and a Tempo data source that open any trace from Kafka, kept or not. See docs/lookup.md.
lookup:
  enabled: false
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 1Gi}
    limits: {memory: 1Gi}
  # The port of a login proxy in lookup.extraContainers. The Service gains it, and the ingress leads to it.
  proxyPort: null
  ingress:
    enabled: false
    host: "" # required
    className: ""
    annotations: {}
    tls:
      enabled: true # turn it off only if TLS ends in front of the ingress: logins and spans pass through it
      secretName: "" # default: the ingress controller's certificate
    # With config.lookup.proxy and no proxyPort: confirms that the ingress logs people in, and overwrites that header.
    setsProxyHeader: false

networkPolicy:
  enabled: false
  # Who may reach metrics and the status page.
  httpFrom:
    - podSelector: {}
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  # Who may send to the gateway.
  otlpFrom:
    - namespaceSelector: {}
  # Who may reach lookup: Grafana, and the ingress controller or proxy in front of the page.
  lookupFrom:
    - podSelector: {}
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  # Egress rules for Kafka, Redis and the backends; DNS is added. Left empty, egress is not limited.
  egress: []

monitoring:
  # The label matchers that pick this release's series in alerts and the scaler's query.
  # The defaults, namespace="<namespace>",job="<service>", fit the ServiceMonitor.
  selector: ""
  gatewaySelector: ""
  serviceMonitor:
    enabled: false
    # The default is 15s, and 5s with config.span_metrics or service_graph: a stopping replica waits 7 s for its last scrape.
    interval: ""
    labels: {}
  prometheusRule:
    enabled: false
    labels: {} # of the PrometheusRule, by which Prometheus selects it
    alertLabels: {} # of every alert, by which Alertmanager routes it
    # Changes to single alerts, by name: enabled, for, labels and annotations. Such as {TailraceDeadLetters: {enabled: false}}.
    alerts: {}
  dashboard: # a ConfigMap for Grafana's sidecar
    enabled: false
    labels: {grafana_dashboard: "1"}
