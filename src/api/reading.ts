import { messageOf } from "../base/errors.js";

/** A reading is a value, or the reason why it could not be read. Not knowing never counts as agreeing. */
export type Reading<T> =
  { readonly value: T; readonly unknown?: undefined } | { readonly value?: undefined; readonly unknown: string };

export function mapReading<T, U>(reading: Reading<T>, change: (value: NonNullable<T>) => U): Reading<U> {
  return reading.unknown === undefined ? { value: change(reading.value!) } : reading;
}

/** Words the reason for a 403. `permission` is a verb and a resource, as in "list services". */
export function needsPermission(permission: string): string {
  return `these credentials need the permission to ${permission}`;
}

/** A failure becomes the reason. */
export function readingOf<T>(work: Promise<T>): Promise<Reading<T>> {
  return work.then(
    (value) => ({ value }),
    (error: unknown) => ({ unknown: messageOf(error) }),
  );
}

/** Throws the reason, for a caller that cannot go on without the value. */
export function valueOf<T>(reading: Reading<T>): T {
  if (reading.unknown !== undefined) throw new Error(reading.unknown);
  return reading.value;
}
