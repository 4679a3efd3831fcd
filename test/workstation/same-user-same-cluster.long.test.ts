// Whatever people do to a kubeconfig, each client must reach the same cluster as the same user with a converted file, and under
// `kubemoor run`, as with the original. Both clusters have one CA and accept the same tokens, so only kubemoor keeps them apart.
import { readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import fc from "fast-check";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { stringify } from "yaml";
import type { Apiserver } from "../../lab/cluster/apiserver.js";
import { TOKENS } from "../../lab/cluster/cluster.js";
import type { User } from "../../lab/cluster/pki.js";
import { Workstation } from "../../lab/nodes/workstation.js";
import { useCluster } from "../support/lab.js";
import { SEEDED } from "../support/scratch.js";

const CERTIFIED = ["admin-a", "admin-b", "viewer", "renewed"] as const;
const auditedUsers = [...CERTIFIED, "token-admin", "token-other", "nobody", "system:anonymous"];
const lab = useCluster({ replicas: 1, auditedUsers });
const clusters = {} as Record<"a" | "b", Apiserver>;
const certificates = {} as Record<(typeof CERTIFIED)[number], User>;

const CLIENT_NODE = resolve("node_modules/@kubernetes/client-node/dist");
/** Each lists the Secrets of the namespace $MARK, by which the audit logs show its request. */
const CLIENTS = {
  kubectl: "kubectl get --raw /api/v1/namespaces/$MARK/secrets",
  helm: `${process.env.OUTSIDE_CLIENTS}/helm list -n $MARK`,
  python: `${process.env.OUTSIDE_CLIENTS}/python -c "from kubernetes import client, config; config.load_kube_config(); client.CoreV1Api().list_namespaced_secret('$MARK')"`,
  "client-node": `node --input-type=module -e "import * as k from '${CLIENT_NODE}/index.js'; const c = new k.KubeConfig(); c.loadFromDefault(); await c.makeApiClient(k.CoreV1Api).listNamespacedSecret({ namespace: '$MARK' })"`,
  "client-go": `${process.env.GO_CLIENT} --kubeconfig=\${KUBECONFIG%%:*} --read=/api/v1/namespaces/$MARK/secrets | grep -m1 '"read"'`,
};
type Client = keyof typeof CLIENTS;

interface Operation {
  /** The file in use is `a`, or the files that the script writes to `in-use`. */
  script: string;
  /** A client may now skip the plugin, and fail until the file is converted again. */
  skipsPlugin?: boolean;
}
const USER = "$(kubectl config view --minify -o jsonpath={.users[0].name})";
const OPERATIONS: Record<string, Operation> = {
  nothing: { script: ":" },
  "a copy": { script: "cp $FIRST copy-$STEP; echo copy-$STEP > in-use" },
  "a rename, and the other cluster's file takes its path": {
    script: "mv $FIRST moved-$STEP; cp b $FIRST; echo moved-$STEP > in-use",
  },
  "a move to another folder": { script: "mkdir $STEP; mv $FIRST $STEP/config; echo $STEP/config > in-use" },
  "a flattened export": { script: "kubectl config view --minify --flatten > flat-$STEP; echo flat-$STEP > in-use" },
  "a merge behind the other cluster": {
    script: "KUBECONFIG=b:$KUBECONFIG kubectl config view --flatten > merged-$STEP; echo merged-$STEP > in-use",
  },
  "a merge before the other cluster": { script: "echo $KUBECONFIG:b > in-use" },
  "a renamed context": { script: "kubectl config rename-context $(kubectl config current-context) name-$STEP" },
  "a copy with a viewer's certificate": {
    script: `cp $FIRST edited-$STEP; echo edited-$STEP > in-use; export KUBECONFIG=edited-$STEP
      kubectl config set-credentials ${USER} --client-certificate=viewer.crt --client-key=viewer.key --embed-certs`,
    skipsPlugin: true,
  },
  "a renewed certificate in a file": {
    script: `kubectl config set-credentials ${USER} --client-certificate=$PWD/renewed.crt --client-key=$PWD/renewed.key`,
    skipsPlugin: true,
  },
  "a token in place of the certificate": {
    script: `for half in certificate key; do for form in "" -data; do kubectl config unset users.${USER}.client-$half$form; done; done
      kubectl config set-credentials ${USER} --token=${TOKENS.nobody}`,
    skipsPlugin: true,
  },
  "a new user in the context": {
    script: `kubectl config set-credentials new-$STEP --token=${TOKENS.nobody}; kubectl config set-context --current --user=new-$STEP`,
    skipsPlugin: true,
  },
  "the other cluster's server": { script: "kubectl config set-cluster kubernetes --server=https://$SERVER_B" },
};

beforeAll(async () => {
  const { cluster } = lab;
  clusters.a = cluster.replicas[0]!;
  clusters.b = await cluster.addReplica(2, { auditedUsers, flags: ["--etcd-prefix=/b"] });
  for (const name of CERTIFIED)
    certificates[name] = await cluster.pki.issueUser(name, name.startsWith("admin") ? "system:masters" : undefined);
});

const STYLES: Record<string, (config: object) => string> = {
  plain: (config) => stringify(config, { lineWidth: 0 }),
  "CRLF and comments": (config) =>
    `# mine\n${stringify(config, { lineWidth: 0 })}`.replace("users:", "# who\nusers:").replaceAll("\n", "\r\n"),
  "a byte-order mark": (config) => `\uFEFF${stringify(config, { lineWidth: 0 })}`,
  JSON: (config) => JSON.stringify(config, null, 2),
};
type Kind = "certificate" | "token" | "login";

/** One user's home, with a file for each cluster. Their entries have kubeadm's names. */
class Home {
  readonly desk = new Workstation(lab.cluster, lab.hub);
  private step = 0;

  constructor(kind: Kind, style: string) {
    const write = (name: string, text: string) => writeFileSync(`${this.desk.home}/${name}`, text, { mode: 0o700 });
    for (const name of ["viewer", "renewed"] as const) {
      write(`${name}.crt`, certificates[name].cert);
      write(`${name}.key`, certificates[name].key);
    }
    const apiVersion = "client.authentication.k8s.io/v1";
    write(
      "bin/login",
      `#!/bin/sh\necho '{"apiVersion":"${apiVersion}","kind":"ExecCredential","status":{"token":"'$TOKEN'"}}'\n`,
    );
    for (const name of ["a", "b"] as const) {
      const { cert, key } = certificates[`admin-${name}`];
      const token = name === "a" ? TOKENS.admin : TOKENS.other;
      const user = {
        certificate: { "client-certificate-data": btoa(cert), "client-key-data": btoa(key) },
        token: { token },
        login: {
          exec: { apiVersion, command: "login", interactiveMode: "Never", env: [{ name: "TOKEN", value: token }] },
        },
      }[kind];
      const cluster = {
        server: `https://${clusters[name].address}`,
        "certificate-authority-data": btoa(lab.cluster.pki.ca),
      };
      const context = { cluster: "kubernetes", user: "kubernetes-admin" };
      write(
        name,
        STYLES[style]!({
          apiVersion: "v1",
          kind: "Config",
          clusters: [{ name: "kubernetes", cluster }],
          users: [{ name: "kubernetes-admin", user }],
          contexts: [{ name: "kubernetes-admin@kubernetes", context }],
          "current-context": "kubernetes-admin@kubernetes",
        }),
      );
    }
    write("in-use", "a");
  }

  get files() {
    return readFileSync(`${this.desk.home}/in-use`, "utf8").trim().split(":");
  }

  run(script: string, env = {}) {
    const { files } = this;
    return this.desk.run(script, {
      env: {
        KUBECONFIG: files.join(":"),
        FIRST: files[0]!,
        STEP: String(this.step++),
        SERVER_B: clusters.b.address,
        ...env,
      },
    });
  }

  /** The apiservers' address is given, since a viewer may not read the endpoints. */
  async convertAgain() {
    const server = await this.run("kubemoor kubeconfig --export | sed -n 's/^ *server: //p'");
    await this.run(`kubemoor kubeconfig --on-demand --write --server ${server}`);
  }

  /** Gives "USER at CLUSTER", or "nothing" if no request arrived. */
  async seen(client: Client, prefix = "", command = CLIENTS[client]) {
    const MARK = `mark-${++marks}-`.padEnd(12, "0");
    await this.run(`${prefix} sh -c "$CLIENT" || true`, { MARK, CLIENT: command });
    const seen = Object.entries(clusters).flatMap(([name, replica]) =>
      replica
        .auditLog()
        .filter(({ uri }) => uri.includes(MARK))
        .map(({ user }) => `${user} at ${name}`),
    );
    return [...new Set(seen)].join() || "nothing";
  }
}
let marks = 0;

async function compare(kind: Kind, style: string, names: string[], clients: Client[]) {
  const [original, converted] = [new Home(kind, "plain"), new Home(kind, style)];
  const logged = clusters.a.auditLog().length;
  try {
    await converted.run(
      "for file in a b; do kubemoor kubeconfig $file --on-demand --write; kubectl --kubeconfig $file get --raw /api; done",
    );
    for (const [index, name] of names.entries()) {
      const { script, skipsPlugin } = OPERATIONS[name]!;
      await Promise.all([original, converted].map((home) => home.run(script)));
      if (!skipsPlugin) continue;
      const wanted = await original.seen("kubectl");
      for (const client of index === names.length - 1 ? clients : (["kubectl"] as const))
        expect(["nothing", wanted], `${client} after ${name}`).toContain(await converted.seen(client));
      await converted.convertAgain();
    }
    // Clients disagree on how to merge files, and `run` merges them as kubectl does.
    const asKubectl = await original.seen("kubectl");
    expect(asKubectl).toMatch(/^[\w-]+ at [ab]$/);
    for (const client of clients) {
      const [wanted, ...seen] = await Promise.all([
        original.seen(client),
        converted.seen(client),
        converted.seen(client, "kubemoor run --"),
      ]);
      const isMerged = original.files.length > 1;
      if (!isMerged) expect(wanted, client).not.toBe("nothing");
      expect(seen, client).toEqual([wanted, isMerged ? expect.stringMatching(asKubectl) : wanted]);
    }
    // That includes the balancers' own requests.
    expect(
      clusters.a
        .auditLog()
        .slice(logged)
        .filter(({ user }) => user === "admin-b" || user === "token-other"),
    ).toEqual([]);
  } finally {
    converted.desk.killBalancers();
  }
}

const KINDS = ["certificate", "token", "login"] as const;
const ALL_CLIENTS = Object.keys(CLIENTS) as Client[];

test.each(
  Object.keys(OPERATIONS).map(
    (name, index) => [name, OPERATIONS[name]!.skipsPlugin ? KINDS[0] : KINDS[index % 3]!] as const,
  ),
)("every client, after %s, with a %s", (name, kind) => compare(kind, "plain", [name], ALL_CLIENTS));

const BY_PATH = {
  python: (path: string) => CLIENTS.python.replace("load_kube_config()", `load_kube_config('${path}')`),
  "client-node": (path: string) => CLIENTS["client-node"].replace("loadFromDefault()", `loadFromFile('${path}')`),
};

test.each(["python", "client-node"] as const)(
  "%s, given a copy by its path, is never the user whose certificate that has replaced",
  async (client) => {
    const home = new Home("certificate", "plain");
    onTestFinished(() => home.desk.killBalancers());
    await home.run(`kubemoor kubeconfig --on-demand --write; mkdir other; cp a copy; cp a other/copy
      for copy in copy other/copy; do
        kubectl --kubeconfig $copy config set-credentials kubernetes-admin --client-certificate=viewer.crt --client-key=viewer.key
      done`);
    const seen = (path: string) => home.seen(client, "", BY_PATH[client](path));
    expect(await seen("a")).toBe("admin-a at a");
    for (const copy of ["copy", "other/copy"]) {
      expect(["nothing", "viewer at a"]).toContain(await seen(copy));
      await home.run(`kubemoor kubeconfig ${copy} --on-demand --write --server ${clusters.a.address}`);
      expect(await seen(copy)).toBe("viewer at a");
    }
  },
);

test("random sequences of those, on files as people save them", { timeout: 1_800_000 }, async () => {
  const property = fc.asyncProperty(
    fc.constantFrom(...KINDS),
    fc.constantFrom(...Object.keys(STYLES)),
    fc.array(fc.constantFrom(...Object.keys(OPERATIONS)), { minLength: 2, maxLength: 5 }),
    fc.constantFrom(...ALL_CLIENTS),
    (kind, style, names, client) => compare(kind, style, names, [client]),
  );
  await fc.assert(property, { ...SEEDED, numRuns: Number(process.env.SEQUENCES ?? 8), endOnFailure: true });
});
