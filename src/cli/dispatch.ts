// kubemoor starts the first two for itself. They take no flags, and need not load the parser and all the commands.
const [name, first = "", second] = process.argv.slice(2);

if (name === "on-demand-balancer") {
  const [{ serveUntilIdle }, { createLog }] = await Promise.all([
    import("../on-demand/daemon.js"),
    import("../daemon/stderr-log.js"),
  ]);
  process.exit(await serveUntilIdle({ id: first, port: Number(second) }, createLog()));
} else if (name === "run-guard") await (await import("../on-demand/run.js")).cleanUpAfterRun(first);
else await (await import("./program.js")).runCommandLine();
