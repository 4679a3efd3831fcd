// The arguments of `kubemoor credential`. They are stored in a kubeconfig's user entry, and hold all that the plugin may use.
import { parseArgs } from "node:util";
import { ConfigError } from "../../base/errors.js";

const FORMAT = "--format=2";
export const PLUGIN_COMMAND = "credential";
export const DEFAULT_API_VERSION = "client.authentication.k8s.io/v1";
/** Each of these fields of a user entry becomes a flag with its name. */
export const PATH_FIELDS = ["client-certificate", "client-key", "tokenFile"] as const;

/** The first two fields name a balancer. The others say what it needs, and what the cluster's entry said before. */
export interface BalancerArguments {
  readonly id: string;
  readonly port: number;
  readonly idleSeconds: number;
  readonly seeds: readonly string[];
  readonly server: string;
  readonly tlsServerName: string | undefined;
  readonly caPath: string | undefined;
  /** The CA data is in base64, and serves while `caPath` cannot be read. */
  readonly caData: string | undefined;
}

/** LoginArguments describe the user's own plugin. */
export interface LoginArguments {
  readonly command: string;
  readonly args: readonly string[];
  readonly provideClusterInfo: boolean;
  readonly installHint: string | undefined;
}

export interface PluginArguments {
  readonly apiVersion: string;
  readonly paths: Partial<Record<(typeof PATH_FIELDS)[number], string>>;
  readonly privateFile: string | undefined;
  /** A user entry may serve contexts of several clusters. */
  readonly balancers: readonly BalancerArguments[];
  readonly login: LoginArguments | undefined;
}

export function formatArguments({ apiVersion, paths, privateFile, balancers, login }: PluginArguments): string[] {
  const flags = (values: Readonly<Record<string, string | number | boolean | undefined>>): string[] =>
    Object.entries(values).flatMap(([name, value]) => (value ? [`--${name}=${value}`] : []));
  const ofBalancer = (balancer: BalancerArguments): string[] =>
    flags({
      balancer: `${balancer.id}:${balancer.port}`,
      "idle-seconds": balancer.idleSeconds,
      seeds: balancer.seeds.join(),
      server: balancer.server,
      "tls-server-name": balancer.tlsServerName,
      "certificate-authority": balancer.caPath,
      "certificate-authority-data": balancer.caData,
    });
  return [
    PLUGIN_COMMAND,
    FORMAT,
    ...flags({
      ...paths,
      "private-file": privateFile,
      "api-version": apiVersion !== DEFAULT_API_VERSION && apiVersion,
      "provide-cluster-info": login?.provideClusterInfo,
      "install-hint": login?.installHint,
    }),
    ...balancers.flatMap(ofBalancer),
    ...(login ? ["--", login.command, ...login.args] : []),
  ];
}

/** Gives undefined for the arguments of another plugin, and for those of version 1, which name no format. */
export function parseArguments([command, format = "", ...args]: readonly string[]): PluginArguments | undefined {
  if (command !== PLUGIN_COMMAND || !format.startsWith("--format=")) return undefined;
  if (format !== FORMAT) throw new ConfigError("this kubeconfig was converted by a newer kubemoor; upgrade this one");
  const { tokens, positionals } = parseArgs({ args, strict: false, tokens: true });
  // Each --balancer starts a group, which has the flags up to the next one.
  const groups = [new Map<string, string | undefined>()];
  for (const token of tokens.filter((each) => each.kind === "option")) {
    if (token.name === "balancer") groups.push(new Map());
    groups.at(-1)?.set(token.name, token.value);
  }
  const [user, ...balancers] = groups;
  const [program, ...programArgs] = positionals;
  return {
    apiVersion: user?.get("api-version") ?? DEFAULT_API_VERSION,
    paths: Object.fromEntries(PATH_FIELDS.filter((name) => user?.has(name)).map((name) => [name, user?.get(name)])),
    privateFile: user?.get("private-file"),
    balancers: balancers.map(parseBalancer),
    login:
      program === undefined
        ? undefined
        : {
            command: program,
            args: programArgs,
            provideClusterInfo: user?.has("provide-cluster-info") ?? false,
            installHint: user?.get("install-hint"),
          },
  };
}

function parseBalancer(flags: ReadonlyMap<string, string | undefined>): BalancerArguments {
  const [, id, port] = /^([\da-f]{8}):(\d+)$/.exec(flags.get("balancer") ?? "") ?? [];
  const idleSeconds = Number(flags.get("idle-seconds"));
  const server = flags.get("server");
  if (!id || !(idleSeconds > 0) || !server)
    throw new ConfigError("the arguments of kubemoor credential are damaged; set this user's credentials again");
  return {
    id,
    port: Number(port),
    idleSeconds,
    seeds: flags.get("seeds")?.split(",") ?? [],
    server,
    tlsServerName: flags.get("tls-server-name"),
    caPath: flags.get("certificate-authority"),
    caData: flags.get("certificate-authority-data"),
  };
}
