// Describes the fields that we read of Kubernetes' protobuf messages. Each is given the name and the value that it has in JSON.
import type { PbfReader } from "pbf";
import { SECOND } from "../../base/time/clock.js";

/** A ValueReader reads one value, and gives undefined for one that JSON would leave out. */
export type ValueReader<T = unknown> = (reader: PbfReader) => T;

type Decoded = Record<string, unknown>;
type FieldReader = (target: Decoded, reader: PbfReader) => void;

/** The keys are the field numbers of the API's generated.proto files. Any other field is skipped. */
export type Message = Readonly<Record<number, FieldReader>>;

/** Go writes a field that is no pointer even when it is empty. */
export const text: ValueReader<string | undefined> = (reader) => reader.readString() || undefined;
export const pointerToText: ValueReader<string> = (reader) => reader.readString();
export const integer: ValueReader<number> = (reader) => reader.readVarint(true);
export const flag: ValueReader<boolean> = (reader) => reader.readBoolean();
export const bytes: ValueReader<Uint8Array> = (reader) => reader.readBytes();

export function one(name: string, read: ValueReader): FieldReader {
  return (target, reader) => {
    const value = read(reader);
    if (value !== undefined) target[name] = value;
  };
}

export function repeated(name: string, read: ValueReader): FieldReader {
  return (target, reader) => void ((target[name] ??= []) as unknown[]).push(read(reader));
}

/** An annotation may be 256 kB, so the value of a key that `isWanted` refuses is never decoded. */
export function textByKey(name: string, isWanted: (key: string) => boolean = () => true): FieldReader {
  const [KEY, VALUE] = [1, 2];
  return (target, reader) => {
    const end = reader.readVarint() + reader.pos;
    const key = reader.nextField(end) === KEY ? reader.readString() : "";
    if (isWanted(key))
      ((target[name] ??= {}) as Decoded)[key] = reader.nextField(end) === VALUE ? reader.readString() : "";
    reader.pos = end;
  };
}

export function nested<T = Decoded>(message: Message): ValueReader<T> {
  return (reader) => readUntil(reader, message, reader.readVarint() + reader.pos);
}

export function readUntil<T>(reader: PbfReader, message: Message, end: number): T {
  const target: Decoded = {};
  for (let field = reader.nextField(end); field > 0; field = reader.nextField(end)) message[field]?.(target, reader);
  return target as T;
}

const readSeconds = nested<{ seconds?: number }>({ 1: one("seconds", integer) });

export const time: ValueReader<string | undefined> = (reader) => {
  const { seconds } = readSeconds(reader);
  return seconds === undefined ? undefined : new Date(seconds * SECOND).toISOString().replace(".000", "");
};

/** An ObjectMeta's name, namespace, uid and resourceVersion tell one version of an object from another. */
export const OBJECT_REFERENCE: Message = {
  1: one("name", text),
  3: one("namespace", text),
  5: one("uid", text),
  6: one("resourceVersion", text),
};
