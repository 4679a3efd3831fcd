// Prints rules and commands in nft's syntax, for people. Nothing that kubemoor applies passes through this text.
import { formatEndpoint } from "../../../base/address.js";
import { type Family, familyOf } from "../../../base/subnet.js";
import { SECOND } from "../../../base/time/clock.js";
import type { TableName } from "../tables.js";
import type { Command } from "./commands.js";
import { MARK, type Packed, printEach } from "./data-types.js";
import { type Field, prefixMask } from "./fields.js";
import { needsTypeof, type NftSet, unpackVerdict } from "./objects.js";
import type { Rule, Statement } from "./statements.js";

const IP: Readonly<Record<Family, string>> = { 4: "ip", 6: "ip6" };

/** `nft -f` accepts the result, unless `maxElements` has shortened it. */
export function printCommand(table: TableName, command: Command, maxElements: number = Infinity): string {
  switch (command.verb) {
    case "add table":
    case "delete table":
      return `${command.verb} ${table}`;
    case "flush chain":
    case "delete chain":
    case "flush set":
    case "delete set":
      return `${command.verb} ${table} ${command.name}`;
    case "add set":
      return `add ${command.set.value ? "map" : "set"} ${table} ${command.set.name} { ${printDeclaration(command.set)} }`;
    case "add chain": {
      const { name, hook } = command.chain;
      return `add chain ${table} ${name}${hook ? ` { type ${hook.type ?? "nat"} hook ${hook.name} priority ${hook.priority}; }` : ""}`;
    }
    case "add rule":
      return `add rule ${table} ${command.chain} ${printRule(command.rule)}`;
    case "add element":
    case "delete element": {
      const { set, keys } = command;
      const shown = keys
        .slice(0, maxElements)
        .map((key, index) =>
          command.verb === "add element"
            ? printElement(set, key, command.values[index] ?? "")
            : printValue(set.key, key),
        );
      if (keys.length > shown.length) shown.push(`and ${keys.length - shown.length} more`);
      return `${command.verb} ${table} ${set.name} { ${shown.join(", ")} }`;
    }
  }
}

export function printRule(rule: Rule): string {
  return rule.map(printStatement).join(" ");
}

export function printStatement(statement: Statement): string {
  switch (statement.kind) {
    case "verdict":
      return statement.chain === undefined ? statement.code : `${statement.code} ${statement.chain}`;
    case "compare":
      return `${printField(statement.field)} ${statement.isEqual ? "" : "!= "}${statement.field.type.print(statement.value)}`;
    case "greater":
      return `${printField(statement.field)} > ${statement.field.type.print(statement.value)}`;
    case "subnet":
      return `${printField(statement.field)} ${statement.isEqual ? "" : "!= "}${statement.subnet}`;
    case "any bit":
      return `${printField(statement.field)} & ${statement.field.type.print(statement.bits)} != 0`;
    case "in set":
      return `${printFields(statement.key)} @${statement.set}`;
    case "not in set":
      return `${printFields(statement.key)} != @${statement.set}`;
    case "verdict map":
      return `${printFields(statement.key)} vmap @${statement.set}`;
    case "remember":
      return `update @${statement.set} { ${printFields(statement.key)} timeout ${statement.seconds}s }`;
    case "change mark":
      return `meta mark set meta mark ${statement.operator} ${MARK.print(MARK.pack(statement.bits))}`;
    case "change tcp source port":
      return `tcp sport set ${statement.port}`;
    case "notrack":
      return "notrack";
    case "dnat":
      return `dnat ${IP[familyOf(statement.to.host)]} to ${formatEndpoint(statement.to)}`;
    case "dnat by map":
      return `dnat ${IP[statement.family]} to ${printFields(statement.key)} map @${statement.set}${statement.port ? ` : ${statement.port}` : ""}`;
    case "masquerade":
      return "masquerade fully-random";
    case "tcp reset":
      return "reject with tcp reset";
    case "port unreachable":
      return "reject";
  }
}

function printDeclaration(set: NftSet): string {
  const { key, value, isFilledByPackets, elementTimeoutMs, size } = set;
  const printTypes = (fields: readonly Field[]): string =>
    needsTypeof(set) ? printFields(fields) : fields.map(({ type }) => type.name).join(" . ");
  const types = [key, ...(value ? [value] : [])].map((each) => (each === "verdict" ? each : printTypes(each)));
  const flags = isFilledByPackets ? " flags dynamic, timeout;" : elementTimeoutMs ? " flags timeout;" : "";
  return `${needsTypeof(set) ? "typeof" : "type"} ${types.join(" : ")};${flags}${size ? ` size ${size};` : ""}`;
}

function printElement(set: NftSet, key: Packed, value: Packed): string {
  const timeout = set.elementTimeoutMs ? ` timeout ${set.elementTimeoutMs / SECOND}s` : "";
  const head = printValue(set.key, key) + timeout;
  if (!set.value) return head;
  return `${head} : ${set.value === "verdict" ? printStatement(unpackVerdict(value)) : printValue(set.value, value)}`;
}

function printValue(fields: readonly Field[], packed: Packed): string {
  return printEach(
    fields.map(({ type }) => type),
    packed,
  ).join(" . ");
}

function printFields(fields: readonly Field[]): string {
  return fields.map(printField).join(" . ");
}

function printField(field: Field): string {
  const { name, type, modulus, offset, prefixLength } = field;
  if (prefixLength !== undefined) return `${name} & ${type.print(prefixMask(field).toString("latin1"))}`;
  return modulus === undefined ? name : `${name} mod ${modulus}${offset ? ` offset ${offset}` : ""}`;
}
