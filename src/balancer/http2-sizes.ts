// Some HTTP/2 frames get no answer. The balancer cannot read them, but their size under TLS 1.3 tells them from requests.

/** A settings acknowledgement is 31 bytes, and a window update or a stream reset 35. The smallest request is 38. */
export const MAX_ACKNOWLEDGEMENT_BYTES = 35;
export const TWO_WINDOW_UPDATES_BYTES = 48;

export function isMereAcknowledgement(bytes: number): boolean {
  return bytes <= MAX_ACKNOWLEDGEMENT_BYTES || bytes === TWO_WINDOW_UPDATES_BYTES;
}
