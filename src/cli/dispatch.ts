// `kubemoor run` starts the guard for itself. That takes no flags, and need not load the parser and all the commands.
const [name, first = ""] = process.argv.slice(2);

if (name === "run-guard") await (await import("../workstation/run/run.js")).cleanUpAfterRun(first);
else await (await import("./program.js")).runCommandLine();
