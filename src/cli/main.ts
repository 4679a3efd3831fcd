#!/usr/bin/env node
// A kubectl waits for the plugin and its balancer, and a node's daemons are always in memory, so each has a smaller bundle of its own.
const [name] = process.argv.slice(2);
if (name === "credential") await import("./credential.js");
else if (name === "on-demand-balancer") await import("./on-demand-balancer.js");
else {
  // V8 would grow its young generation to 48 MB, and let the old one quadruple between collections. A process that runs on every
  // node should collect a little more often instead. This comes first, since loading modules already makes the heap grow. The
  // two above do without it, because Node must compile its own modules afresh once a flag has changed.
  const { setFlagsFromString } = process.getBuiltinModule("node:v8");
  setFlagsFromString("--semi-space-growth-factor=1");
  setFlagsFromString("--heap-growing-percent=50");

  if (name === "balancer") await import("./balancer.js");
  else if (name === "proxy") await import("./proxy.js");
  else await import("./dispatch.js");
}
