// Opens the TCP connections that each line of input asks for, and prints each one's group and fate.
import { connect } from "node:net";
import { createInterface } from "node:readline";

const BUSY_INTERVAL_MS = 20;
/** After a read that does not fill its buffer, libuv reports a reset as the end of the stream. */
const BYTE_BY_BYTE = { buffer: Buffer.alloc(1), callback: () => true };

function open({ group, isBusy, reconnects, ...options }) {
  const socket = connect({ ...options, onread: BYTE_BY_BYTE }, () => {
    const { localPort } = socket;
    console.log(`${group} open`);
    const writing = isBusy ? setInterval(() => socket.write("request"), BUSY_INTERVAL_MS) : undefined;
    socket.on("close", () => {
      clearInterval(writing);
      if (reconnects) open({ ...options, group: `${group} again`, isBusy: true, localPort });
    });
  });
  socket.on("error", ({ code }) => console.log(`${group} ${code}`));
  socket.on("end", () => console.log(`${group} EOF`));
}

for await (const line of createInterface(process.stdin)) {
  const { count, ...options } = JSON.parse(line);
  for (let each = 0; each < count; each++) open(options);
}
