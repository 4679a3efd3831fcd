/**
 * A shell command that prints the first line that a TCP server sends. It neither writes nor half-closes, because
 * either can lose the answer of a server that closes at once.
 */
export function readFirstLine(host: string, port: number): string {
  return `busybox nc ${host} ${port} -e sh -c 'busybox head -n 1 >&3' 3>&1`;
}
