apiVersion: v1
kind: Config
clusters:
  - name: example
    cluster:
      server: https://127.0.0.1:7445
      tls-server-name: kubernetes
      extensions:
        - name: kubemoor.io/servers
          extension:
            version: 1
            servers:
              - 10.77.0.11:6443
              - "[fd77::12]:6443"
              - api.example.test:443
users:
  - name: example
    user: {}
contexts:
  - name: example
    context:
      cluster: example
      user: example
current-context: example
