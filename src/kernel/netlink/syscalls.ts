// The few system calls that Node.js lacks. This is kubemoor's only native code, and it is loaded on first use, so that the
// library and the loopback balancer run without it. Reading and writing a socket go through node:fs.
import { closeSync } from "node:fs";
import { createRequire } from "node:module";
import { constants } from "node:os";
import { getSystemErrorName } from "node:util";
import { messageOf } from "../../base/errors.js";
import { KernelError } from "../errors.js";

const AF_UNIX = 1;
const AF_NETLINK = 16;
const SOCK_STREAM = 1;
const SOCK_DGRAM = 2;
const SOCK_RAW = 3;
const SOCK_NONBLOCK = 0o4000;
const SOCK_CLOEXEC = 0o2000000;
export const SOL_SOCKET = 1;
const SO_ATTACH_FILTER = 26;
const SOCKADDR_NL_BYTES = 12;

const PROTOTYPES = {
  socket: "int socket(int domain, int type, int protocol)",
  bind: "int bind(int fd, const void *address, uint32_t length)",
  connect: "int connect(int fd, const void *address, uint32_t length)",
  getsockname: "int getsockname(int fd, void *address, void *length)",
  setsockopt: "int setsockopt(int fd, int level, int name, const void *value, uint32_t length)",
  getsockopt: "int getsockopt(int fd, int level, int name, void *value, void *length)",
  sendto: "long sendto(int fd, const void *data, size_t size, int flags, const void *address, uint32_t length)",
};

type Syscall = (...args: readonly (number | ArrayBufferView)[]) => number;
let libc:
  | (Record<keyof typeof PROTOTYPES, Syscall> & { attachFilter: typeof attachFilter; trimHeap: typeof trimHeap })
  | undefined;

export interface BpfInstruction {
  readonly code: number;
  readonly k: number;
  readonly skipIfFalse?: number;
}

function loadLibc(): NonNullable<typeof libc> {
  if (process.platform !== "linux") throw new KernelError("this needs Linux, for netlink", "unsupported");
  try {
    const koffi = createRequire(import.meta.url)("koffi") as typeof import("koffi");
    // With no name, this finds the C library that Node.js itself uses, whether that is glibc or musl.
    const library = koffi.load(null);
    const entries = Object.entries(PROTOTYPES).map(([name, prototype]): [string, Syscall] => {
      const call = library.func(prototype) as Syscall;
      return [name, (...args) => orThrow(name, call(...args), koffi.errno())];
    });
    // A sock_fprog holds a pointer, so koffi has to lay it out.
    const instruction = koffi.struct({ code: "uint16_t", jt: "uint8_t", jf: "uint8_t", k: "uint32_t" });
    const program = koffi.struct({ len: "uint16_t", filter: koffi.pointer(instruction) });
    const setProgram = library.func("setsockopt", "int", ["int", "int", "int", koffi.pointer(program), "uint32_t"]);
    return {
      ...(Object.fromEntries(entries) as Record<keyof typeof PROTOTYPES, Syscall>),
      // musl lacks the function, so it is looked up only when it is called.
      trimHeap: () => void library.func("int malloc_trim(size_t keep)")(0),
      attachFilter(fd, instructions) {
        const filter = instructions.map(({ code, k, skipIfFalse = 0 }) => ({ code, jt: 0, jf: skipIfFalse, k }));
        const value = { len: filter.length, filter };
        orThrow(
          "setsockopt",
          setProgram(fd, SOL_SOCKET, SO_ATTACH_FILTER, value, koffi.sizeof(program)),
          koffi.errno(),
        );
      },
    };
  } catch (error) {
    throw new KernelError(
      `this needs the package koffi, which cannot be loaded on ${process.arch} (${messageOf(error).split("\n")[0]}); install kubemoor with its optional dependencies`,
      "unsupported",
    );
  }
}

/** Has glibc give its free pages back to the kernel. */
export function trimHeap(): void {
  (libc ??= loadLibc()).trimHeap();
}

/** The error has the fields of Node.js's own system errors. */
function orThrow(syscall: string, result: number, errno: number): number {
  if (result >= 0) return result;
  const code = getSystemErrorName(-errno);
  throw Object.assign(new Error(`${syscall} failed with ${code}`), { code, errno: -errno, syscall });
}

/** Opens a non-blocking netlink socket. The kernel marks what the socket causes with its `portId`, and chooses one for 0. */
export function openNetlink(protocol: number, portId: number = 0): { fd: number; portId: number } {
  libc ??= loadLibc();
  const fd = libc.socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
  try {
    const address = new Uint32Array(SOCKADDR_NL_BYTES / 4);
    new Uint16Array(address.buffer)[0] = AF_NETLINK;
    address[1] = portId;
    libc.bind(fd, address, SOCKADDR_NL_BYTES);
    libc.getsockname(fd, address, Uint32Array.of(SOCKADDR_NL_BYTES));
    return { fd, portId: address[1] ?? 0 };
  } catch (error) {
    closeSync(fd);
    throw error;
  }
}

/** `path` starts with @ if it is in the abstract namespace. Node's own Unix sockets are streams only. */
export function sendUnixDatagram(path: string, text: string): void {
  libc ??= loadLibc();
  const address = Buffer.concat([
    new Uint8Array(Uint16Array.of(AF_UNIX).buffer),
    Buffer.from(path.replace(/^@/, "\0")),
  ]);
  const data = Buffer.from(text);
  const fd = libc.socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  try {
    libc.sendto(fd, data, data.length, 0, address, address.length);
  } finally {
    closeSync(fd);
  }
}

/** Opens a non-blocking TCP socket. `domain` is AF_INET or AF_INET6. */
export function openTcpSocket(domain: number): number {
  return (libc ??= loadLibc()).socket(domain, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

export function bindSocket(fd: number, address: Uint8Array): void {
  (libc ??= loadLibc()).bind(fd, address, address.length);
}

/** Returns once the connection has been started. */
export function connectSocket(fd: number, address: Uint8Array): void {
  try {
    (libc ??= loadLibc()).connect(fd, address, address.length);
  } catch (error) {
    // Node has no name for this code.
    if ((error as NodeJS.ErrnoException).errno !== -constants.errno.EINPROGRESS) throw error;
  }
}

export function setSocketOption(fd: number, level: number, name: number, value: number): void {
  (libc ??= loadLibc()).setsockopt(fd, level, name, Int32Array.of(value), Int32Array.BYTES_PER_ELEMENT);
}

/** The kernel may read `value`, and then writes its answer there. */
export function getSocketOption(fd: number, level: number, name: number, value: Uint8Array): void {
  (libc ??= loadLibc()).getsockopt(fd, level, name, value, Uint32Array.of(value.length));
}

export function attachFilter(fd: number, instructions: readonly BpfInstruction[]): void {
  (libc ??= loadLibc()).attachFilter(fd, instructions);
}
