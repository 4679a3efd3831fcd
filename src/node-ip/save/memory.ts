// Decides which saved choice binds a run, and what the run leaves in the state file.
import type { SavedAddress } from "../choose/candidates.js";
import type { NodeIpSettings } from "../settings.js";
import type { SavedChoice } from "./state-file.js";

export interface RunOutcome {
  readonly inputs: string;
  /** The addresses are undefined unless the choice is sure. */
  readonly addresses: readonly SavedAddress[] | undefined;
  readonly provisionalInBoot: string | undefined;
  readonly forgets: boolean;
  /** The run is a kubelet's, and not a person's look. Only such a run takes over a choice whose inputs are unknown. */
  readonly isForKubelet: boolean;
}

/** Gives the flags that bear on the choice, in one spelling and order. The apiservers' ports do not bear on it. */
export function inputsOf({ server, subnet, interface: links, family, vpn, slaac }: NodeIpSettings): string {
  const flag = (name: string, values: readonly string[]): string[] =>
    values.length > 0 ? [`--${name}=${[...new Set(values)].join()}`] : [];
  const listed = ({ wanted, excluded }: typeof subnet): string[] =>
    [...wanted, ...excluded.map((each) => `!${each}`)].sort();
  return [
    ...flag("server", server.map(({ host }) => host).sort()),
    ...flag("subnet", listed(subnet)),
    ...flag("interface", listed(links)),
    ...flag(
      "family",
      family.map((each) => `ipv${each}`),
    ),
    ...(vpn ? ["--vpn"] : []),
    ...(slaac ? [] : ["--no-slaac"]),
  ].join(" ");
}

export function savedChoiceFor(choices: readonly SavedChoice[], inputs: string): SavedChoice | undefined {
  const own = choices.find((each) => each.inputs === inputs);
  return own ?? choices.find((each) => each.inputs === undefined);
}

export function choicesAfter(choices: readonly SavedChoice[], outcome: RunOutcome): readonly SavedChoice[] {
  const { inputs, addresses, provisionalInBoot, forgets, isForKubelet } = outcome;
  if (!addresses && !forgets) return choices;
  const takesOver = forgets || isForKubelet;
  const others = choices.filter((each) => (each.inputs === undefined ? !takesOver : each.inputs !== inputs));
  const seen = (saved: SavedAddress): SavedAddress => addresses?.find(({ ip }) => ip === saved.ip) ?? saved;
  return [
    ...others.map((each) => (each.inputs === undefined ? { addresses: each.addresses.map(seen) } : each)),
    ...(addresses ? [{ inputs, addresses, provisionalInBoot }] : []),
  ].sort((a: SavedChoice, b: SavedChoice) => (a.inputs ?? "").localeCompare(b.inputs ?? ""));
}
