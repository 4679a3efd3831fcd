import { spawn } from "node:child_process";

/**
 * Runs a command, and returns what it printed and, unless it succeeded, how it ended. With `isEchoed`, its output is shown
 * as well. The other `options` are those of `spawn`.
 */
export function capture([program, ...args], { isEchoed = false, ...options } = {}) {
  return new Promise((resolve) => {
    // Nobody may be there to see a question, so the command gets no input to wait for.
    const child = spawn(program, args, { ...options, stdio: ["ignore", "pipe", "pipe"] });
    let output = "";
    for (const stream of ["stdout", "stderr"]) {
      child[stream].setEncoding("utf8").on("data", (text) => (output += text));
      if (isEchoed) child[stream].pipe(process[stream]);
    }
    child.on("error", (error) => resolve({ output, failure: `did not start (${error.code})` }));
    child.on("close", (code, signal) => {
      const failure = signal ? `was ended by ${signal}` : `exited with ${code}`;
      resolve({ output, failure: code === 0 ? undefined : failure });
    });
  });
}
