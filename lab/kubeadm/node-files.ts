// What a node has on top of Debian: the kubelet and kubeadm as their packages install them, and what it takes to run them in a container.
import { copyFileSync, existsSync, mkdirSync, symlinkSync } from "node:fs";
import { delimiter, join } from "node:path";
import { buildImage } from "../nodes/images.js";
import { CONTAINERD_CONFIG, FAKED_SYSCTLS, RUNC_WRAPPER } from "../nodes/machine.js";
import type { Network } from "../network/network.js";

/** The lab's Kubernetes programs are mounted here. */
export const PROGRAMS = "/usr/lib/kubernetes";
export const LOAD_BALANCER = { name: "api.example.com", ip: "10.77.0.5", port: 6443 };
/** Both versions' images run the same programs. kubeadm still replaces every static pod and certificate to get from one to the other. */
export const VERSIONS = { first: "v1.34.2", upgraded: "v1.34.3" };
const COMPONENTS = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"];
export const KUBERNETES_IMAGE = `registry.k8s.io/kube-proxy:${VERSIONS.first}`;
/** kubeadm chooses etcd's flags by the version in this tag. */
export const ETCD_IMAGE_TAG = "3.5.16-0";

/** These would change the real machine's kernel or clock, wait for a terminal, or serve nobody. */
const MASKED = [
  "systemd-sysctl",
  "systemd-modules-load",
  "systemd-binfmt",
  "systemd-pstore",
  "console-getty",
  "nftables",
  "nginx",
];

const PREPARE = `#!/bin/sh -e
${Object.entries(FAKED_SYSCTLS)
  .map(
    ([path, value], index) =>
      `echo ${value} > /run/sysctl-${index} && mount --bind /run/sysctl-${index} /proc/sys/${path}`,
  )
  .join("\n")}
mkdir -p /run/proc && mount -t proc proc /run/proc && mount --bind /run/proc/sys/net /proc/sys/net && umount /run/proc
ln -sf /dev/null /dev/kmsg
mount --make-rshared /
echo 1 > /proc/sys/net/ipv4/ip_forward
# Every container sees the node's /usr, so that no image has to hold Kubernetes' 300 MB.
mount='{"destination": "/node/usr", "source": "/usr", "type": "bind", "options": ["rbind", "ro", "rprivate"]},'
ctr oci spec | sed "/.mounts.: /a $mount" > /run/base-spec.json
`;

const unit = (text: string): string => `${text.replace(/^ +/gm, "")}\n`;

export interface NodeFiles {
  /** A text that starts with #! is made executable. */
  readonly texts: Readonly<Record<string, string>>;
  readonly links: Readonly<Record<string, string>>;
}

/** The node's pods get 10.244.`number`.0/24. */
export function nodeFiles(name: string, number: number): NodeFiles {
  const ipam = {
    type: "host-local",
    dataDir: "/run/cni-ipam",
    subnet: `10.244.${number}.0/24`,
    routes: [{ dst: "0.0.0.0/0" }],
  };
  const texts = {
    "/etc/hostname": `${name}\n`,
    "/etc/machine-id": `${String(number).padStart(32, "0")}\n`,
    "/etc/hosts": `127.0.0.1 localhost\n${LOAD_BALANCER.ip} ${LOAD_BALANCER.name}\n`,
    "/etc/resolv.conf": "",
    "/etc/cni/net.d/lab.conflist": JSON.stringify({
      cniVersion: "0.4.0",
      name: "lab",
      plugins: [{ type: "ptp", ipam }],
    }),
    "/etc/containerd/config.toml": `${CONTAINERD_CONFIG}  containerd.runtimes.runc.base_runtime_spec = "/run/base-spec.json"\n`,
    "/etc/runc": RUNC_WRAPPER,
    // A shutdown would wait 90 s for the containers, which ignore SIGTERM.
    "/etc/systemd/system.conf.d/lab.conf": "[Manager]\nDefaultTimeoutStopSec=5s\n",
    "/usr/local/sbin/prepare": PREPARE,
    // A container fails some of kubeadm's checks of the machine.
    "/usr/local/bin/kubeadm": `#!/bin/sh
case "$*" in "upgrade node phase "*) ;; "init -"* | "join "* | "upgrade "*) set -- "$@" --ignore-preflight-errors=all ;; esac
exec ${PROGRAMS}/kubeadm "$@"
`,
    "/etc/systemd/system/containerd.service.d/lab.conf": unit(`[Service]
      ExecStartPre=
      ExecStartPre=/usr/local/sbin/prepare
      LimitNOFILE=20000`),
    "/etc/systemd/system/kubelet.service": unit(`[Unit]
      After=containerd.service
      StartLimitIntervalSec=0
      [Service]
      EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
      ExecStart=${PROGRAMS}/kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS
      Restart=always
      RestartSec=10`),
  };
  const links = {
    ...Object.fromEntries(MASKED.map((each) => [`/etc/systemd/system/${each}.service`, "/dev/null"])),
    ...Object.fromEntries(
      [...COMPONENTS, "kubelet", "kubectl"].map((each) => [`/usr/local/bin/${each}`, `../../lib/kubernetes/${each}`]),
    ),
    "/etc/systemd/system/multi-user.target.wants/kubelet.service": "../kubelet.service",
  };
  return { texts, links };
}

/** One image stands for all of kubeadm's but etcd's. It holds only links into the node's /usr. */
export function kubernetesImage(network: Network): Promise<string> {
  const tags = Object.values(VERSIONS).flatMap((version) =>
    COMPONENTS.map((name) => `registry.k8s.io/${name}:${version}`),
  );
  return buildImage(network, "kubernetes", {
    tags: ["registry.k8s.io/pause:3.10.1", ...tags],
    config: ["--config.env=PATH=/alternatives:/usr/local/bin:/usr/sbin:/usr/bin", "--config.cmd=true"],
    fill(root) {
      linkToNode(root);
      mkdirSync(join(root, "alternatives"));
      for (const tool of ["iptables", "ip6tables"].flatMap((each) => [each, `${each}-save`, `${each}-restore`]))
        symlinkSync("/usr/sbin/xtables-nft-multi", join(root, "alternatives", tool));
    },
  });
}

/** It holds the lab's etcd and etcdctl, which use the node's C library. */
export function etcdImage(network: Network): Promise<string> {
  return buildImage(network, "etcd", {
    tags: [`registry.k8s.io/etcd:${ETCD_IMAGE_TAG}`],
    config: ["--config.env=PATH=/etcd:/usr/bin", "--config.cmd=etcd"],
    fill(root) {
      linkToNode(root);
      mkdirSync(join(root, "etcd"));
      for (const program of ["etcd", "etcdctl"])
        copyFileSync(join(folderOf(program), program), join(root, "etcd", program));
    },
  });
}

/** Returns the first folder on PATH that holds `program`. */
export function folderOf(program: string): string {
  const folder = process.env.PATH?.split(delimiter).find((dir) => existsSync(join(dir, program)));
  if (!folder) throw new Error(`${program} is not on PATH`);
  return folder;
}

function linkToNode(root: string): void {
  symlinkSync("node/usr", join(root, "usr"));
  for (const dir of ["bin", "lib", "lib64"]) symlinkSync(`usr/${dir}`, join(root, dir));
}
