# The apiservers to start from. Leave it empty if every node runs the balancer, which the pods then ask.
servers: []

image:
  # This is the name under which a node imports the image's archive.
  repository: localhost/kubemoor
  # The default is the chart's version.
  tag: ""
imagePullSecrets: []

# Objects are named after the release, unless this is set.
fullnameOverride: ""

# Neither part has limits: being throttled or killed in a large cluster would take a node's networking with it.
proxy:
  enabled: true
  # The pods' ranges, by which the proxy tells pods from outside clients. The default is kube-proxy's clusterCIDR.
  clusterCidr: []
  # More flags of kubemoor proxy, such as --nodeport-addresses=all.
  extraArgs: []
  nodeSelector: {}
  resources:
    requests: { cpu: 50m, memory: 128Mi }

controller:
  enabled: true
  replicas: 2
  # Where a node's internal addresses must be. Without it, anywhere.
  allowedSubnets: []
  extraArgs: []
  nodeSelector: {}
  resources:
    requests: { cpu: 20m, memory: 96Mi }

monitoring:
  # Serve the proxy's and the controller's metrics on every address of their node, with no authentication.
  exposeMetrics: false
  # For Prometheus Operator: PodMonitors, and a ScrapeConfig for the balancers. They imply exposeMetrics.
  monitors: false
  # For Prometheus Operator: a PrometheusRule with the alerts.
  rules: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # Labels for those objects, by which your Prometheus selects them.
  labels: {}
  # The port of the balancers' --metrics-listen.
  balancerPort: 7447
