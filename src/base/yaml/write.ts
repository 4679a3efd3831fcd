import { stringify, type ToStringOptions } from "yaml";

/** Go reads YAML 1.1 and others read 1.2, so a text that either would take for something else gets quotes. */
export function toYaml(value: unknown, style: ToStringOptions = {}): string {
  return stringify(value, { version: "1.1", compat: "core", aliasDuplicateObjects: false, lineWidth: 0, ...style });
}
