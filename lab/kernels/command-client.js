// `command-client.js HOST PORT COMMAND...` stands in for a process in a guest, with its input, output, signals and exit code.
import { connect } from "node:net";
import { createInterface } from "node:readline";

const [host, port, ...command] = process.argv.slice(2);
const socket = connect({ host, port: Number(port), noDelay: true });
const send = (message) => socket.write(`${JSON.stringify(message)}\n`);

send({ command, env: process.env });
process.stdin
  .setEncoding("utf8")
  .on("data", (input) => send({ input }))
  .on("end", () => send({ input: null }));
for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"]) process.on(signal, () => send({ signal }));

for await (const line of createInterface(socket)) {
  const { stream, text, code } = JSON.parse(line);
  if (stream) await new Promise((resolve) => process[stream].write(text, resolve));
  else if (code === null) process.kill(process.pid, "SIGKILL");
  else process.exit(code);
}
console.error("the guest closed the connection");
process.exit(1);
