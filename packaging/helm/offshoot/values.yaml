# docs/kubernetes.md explains these. Install one release in a namespace of its own.

image:
  # Where you have pushed the image that `scripts/package image` makes.
  repository: ""
  # By default it is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# A Secret with the administrator's token under the key `token`. By default the chart makes one.
tokenSecret: ""

# In a cluster that has only IPv6, this is "[::]".
bindAddress: 0.0.0.0

store:
  # s3://BUCKET/PREFIX. Named snapshots, and sandboxes that have `restart`, then outlive their nodes.
  url: ""
  # A Secret whose keys become the gateways' variables, such as AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL.
  credentialsSecret: ""

nodes:
  # The resources by which a device plugin gives /dev/kvm and /dev/net/tun, such as
  # `devices.kubevirt.io/kvm: 1`. Only with those can `privileged` be false.
  devices: {}
  privileged: true
  # Without privileges: the path of packaging/seccomp.json in the kubelet's `seccomp` folder.
  # If it is empty there is no filter, since the default one refuses namespaces.
  seccompProfile: ""
  # `auto` falls back on slow emulation, which is only for trying the chart out.
  accel: kvm
  # Folders of each node. The first has its snapshots and suspended sandboxes.
  homePath: /var/lib/offshoot
  cachePath: /var/cache/offshoot
  # A kubernetes.io/tls Secret for the name `offshoot-nodes`, with a `ca.crt`. By default the chart makes one.
  tlsSecret: ""
  # All sandboxes must be suspended in this time, when a pod is replaced.
  terminationGracePeriodSeconds: 600
  # How many nodes are upgraded at once.
  maxUnavailable: 1
  # More for `offshoot serve`, such as --max-sandboxes=500.
  args: []
  env: []
  volumes: []
  volumeMounts: []
  resources: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}

gateway:
  replicas: 2
  # A kubernetes.io/tls Secret for your clients' name of the gateway. Without one, it serves plain HTTP.
  tlsSecret: ""
  leaseSeconds: 40
  service:
    type: ClusterIP
    port: 8889
    annotations: {}
  # For a cloud's role that opens the store.
  serviceAccountAnnotations: {}
  # More for `offshoot gateway`, such as --keep-copies-secs=600.
  args: []
  env: []
  volumes: []
  volumeMounts: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}

networkPolicy:
  # Only the gateways, and these peers, can reach the daemons.
  enabled: true
  alsoFrom: []

monitoring:
  # PodMonitors and a PrometheusRule. They need the Prometheus Operator.
  enabled: false
  labels: {}
  # With gateway.tlsSecret: a name in that certificate.
  gatewayName: ""
  # A ConfigMap that Grafana's sidecar picks up.
  dashboard: false
