import { expect, test } from "vitest";
import { OWN_LOG } from "../../src/check/bundle.js";

test.each([
  ["kube-system_kubemoor-proxy-x7k2p_0a1b/proxy/0.log", true],
  ["kube-system_kubemoor-proxy-x7k2p_0a1b/sysctls/0.log", true],
  ["network_kubemoor-controller-5d8f7c9b6d-x7k2p_0a1b/controller/3.log", true],
  ["kube-system_kubemoor-balancer-worker-1.example.com_0a1b/balancer/0.log", true],
  ["shop_kubemoor-demo-x7k2p_0a1b/proxy/0.log", false],
  ["shop_kubemoor-proxy-tests-x7k2p_0a1b/proxy/0.log", false],
  ["kube-system_kubemoor-proxy-x7k2p_0a1b/injected-sidecar/0.log", false],
])("the log %s is ours: %s", (path, isOurs) => expect(OWN_LOG.test(path)).toBe(isOurs));
