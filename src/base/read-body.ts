import type { Readable } from "node:stream";

export class BodyTooLargeError extends Error {}

export async function readBody(response: Readable, maxBytes: number): Promise<string> {
  return (await readBytes(response, maxBytes)).toString();
}

export async function readBytes(response: Readable, maxBytes: number, onProgress?: () => void): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of response as AsyncIterable<Buffer>) {
    size += chunk.length;
    if (size > maxBytes) throw new BodyTooLargeError(`the body is over the limit of ${maxBytes} bytes`);
    chunks.push(chunk);
    onProgress?.();
  }
  return Buffer.concat(chunks);
}
