apiVersion: v2
name: kubemoor
description: kubemoor's CRDs, permissions, service proxy and controller. The balancer runs on each host, from a package.
# npm run release sets the version.
version: 0.0.0
kubeVersion: ">=1.32.0-0"
keywords: [high-availability, bare-metal, kube-proxy, nftables]
