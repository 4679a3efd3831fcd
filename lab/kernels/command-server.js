// Runs in a guest, and starts one command for each connection from command-client.js. Both send one JSON object a line.
import { spawn } from "node:child_process";
import { createServer } from "node:net";
import { createInterface } from "node:readline";

const [host, port] = process.argv.slice(2);

function start({ command: [program, ...args], env }, send) {
  const child = spawn(program, args, { env });
  for (const stream of ["stdout", "stderr"])
    child[stream].setEncoding("utf8").on("data", (text) => send({ stream, text }));
  child.stdin.on("error", () => {});
  child.on("error", ({ message }) => send({ stream: "stderr", text: message }));
  child.on("close", (code) => send({ code }));
  return child;
}

createServer({ noDelay: true }, (socket) => {
  let child;
  createInterface(socket)
    .on("error", () => {})
    .on("line", (line) => {
      const message = JSON.parse(line);
      if (message.command) child = start(message, (reply) => socket.write(`${JSON.stringify(reply)}\n`));
      else if (message.signal) child.kill(message.signal);
      else if (message.input === null) child.stdin.end();
      else child.stdin.write(message.input);
    });
  // The client cannot pass SIGKILL on, so its end stands for that.
  socket.on("error", () => {}).on("close", () => child?.kill("SIGKILL"));
}).listen({ host, port: Number(port) }, () => console.log("the guest takes commands"));
