// Reads and writes what kubemoor stores, all of which has a `version` beside its fields.
import * as z from "zod";
import { messageOf } from "./errors.js";

export type Stored<T> =
  | { readonly value: T; readonly fault?: undefined }
  | { readonly value?: undefined; readonly fault: "newer" | "damaged"; readonly detail: string };

export class StoredFormat<T extends object> {
  constructor(
    private readonly version: number,
    private readonly fields: z.ZodType<T>,
  ) {}

  read(content: unknown): Stored<T> {
    // A ConfigMap holds only text.
    const { version } = z.object({ version: z.coerce.number() }).safeParse(content).data ?? {};
    if (version !== undefined && version > this.version) return { fault: "newer", detail: `format ${version}` };
    if (version !== this.version) return { fault: "damaged", detail: `its version is not ${this.version}` };
    const { data, error } = this.fields.safeParse(content);
    const issue = error?.issues[0];
    return data ? { value: data } : { fault: "damaged", detail: `${issue?.path.join(".")}: ${issue?.message}` };
  }

  readJson(text: string): Stored<T> {
    try {
      return this.read(JSON.parse(text));
    } catch (error) {
      return { fault: "damaged", detail: messageOf(error) };
    }
  }

  withVersion(value: T): { version: number } & T {
    return { version: this.version, ...value };
  }
}
