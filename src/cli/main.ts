#!/usr/bin/env node
import { setFlagsFromString } from "node:v8";

// V8 would grow its young generation to 48 MB, and let the old one quadruple between collections. A process that runs on
// every node should collect a little more often instead. This comes first, since loading modules already makes the heap grow.
setFlagsFromString("--semi-space-growth-factor=1");
setFlagsFromString("--heap-growing-percent=50");

// Every kubectl waits for the plugin, so that has a small bundle of its own.
await (process.argv[2] === "credential" ? import("./credential.js") : import("./dispatch.js"));
