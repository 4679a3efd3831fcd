/** Like JSON.stringify, but throws for a value that JSON would lose. An empty object or a null in its place would erase data. */
export function toJsonBody(content: object): string {
  return JSON.stringify(content, function (this: Record<string, unknown>, key: string, value: unknown): unknown {
    const lost = describeIfLost(this[key], value);
    if (lost === undefined) return value;
    throw new TypeError(`${key === "" ? "the body" : `the field ${key}`} is ${lost}`);
  });
}

/** `value` is what the `toJSON` method of `original` gave, if it has one. */
function describeIfLost(original: unknown, value: unknown): string | undefined {
  if (ArrayBuffer.isView(original)) return "binary, which JSON cannot hold; give it as base64 text";
  if (original instanceof Date && value === null) return "an invalid Date, which would be sent as null";
  if (typeof value === "number") return Number.isFinite(value) ? undefined : `${value}, which would be sent as null`;
  const type = Object.prototype.toString.call(value).slice("[object ".length, -1);
  if (["Object", "Array", "String", "Number", "Boolean", "Null", "Undefined"].includes(type)) return undefined;
  return `of the type ${type}, which JSON cannot hold; give plain objects, arrays, text and numbers`;
}
