import { observeExportedValues } from "../exports/values.js";
import type { Facts, Files, ReleaseRecord, Topic } from "../record.js";
import { startDaemons } from "../scenario/daemons.js";
import { DELETED_SERVICE, SERVICES } from "../scenario/objects.js";
import type { Scenario } from "../scenario/scenario.js";
import { observeCommands } from "./commands.js";
import { observeCrds } from "./crds.js";
import { exitFact, observeExitCodes } from "./exit-codes.js";
import { observeJsonFields } from "./json-fields.js";
import { observeMetrics } from "./metrics.js";
import { listRuleset, nftablesNames } from "./nftables.js";
import { observeRoutes } from "./routes.js";
import { observeSettings } from "./settings.js";
import { lastingFacts, untilPresent } from "./settle.js";
import { observeStoredFiles } from "./stored-files.js";
import { observeVariables } from "./variables.js";

export interface Observation {
  readonly facts: Facts;
  readonly stored: Files;
}

/** Runs a build through the whole scenario, and leaves no daemon running. `records` only tell it when to stop waiting. */
export async function observe(scenario: Scenario, records?: readonly ReleaseRecord[]): Promise<Observation> {
  const settled = (topic: Topic, observer: () => Promise<string[]>): Promise<string[]> => {
    const expected = records?.flatMap((record) => record.facts(topic));
    return expected ? untilPresent(observer, expected) : lastingFacts(observer);
  };

  const daemons = await startDaemons(scenario);
  const [commands, exports, crds, settings] = await Promise.all([
    observeCommands(scenario.build),
    observeExportedValues(scenario.build),
    observeCrds(scenario),
    observeSettings(scenario),
  ]);
  // The routes come before the metrics, which count the health probes.
  const routes = await settled("routes", () => observeRoutes(scenario));
  const metrics = await settled("metrics", () => observeMetrics(scenario));
  const jsonFields = await settled("json-fields", () => observeJsonFields(scenario));
  const nftables = await settled("nftables", async () => nftablesNames(await listRuleset(scenario.node)));
  const exitCodes = await observeExitCodes(scenario, "daemons running");
  const files = await observeStoredFiles(scenario);

  for (const [name, daemon] of Object.entries(daemons))
    exitCodes.push(exitFact("on SIGTERM", name, await daemon.stop("SIGTERM")));
  // An upgrade finds what the old daemons left in the kernel when they stopped.
  const ruleset = await listRuleset(scenario.node);
  await scenario.api("DELETE", `${SERVICES}/${DELETED_SERVICE.name}`);
  exitCodes.push(...(await observeExitCodes(scenario, "daemons stopped")));

  return {
    facts: {
      commands,
      crds,
      "exit-codes": exitCodes,
      exports,
      "json-fields": jsonFields,
      metrics,
      nftables,
      routes,
      settings: settings.facts,
      variables: observeVariables(scenario),
    },
    stored: { ...files, ...settings.files, "ruleset.nft": ruleset },
  };
}
