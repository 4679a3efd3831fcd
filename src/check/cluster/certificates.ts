import { checkCertificates, hasName } from "../../replicas/compare/certificates.js";
import type { Member } from "../../replicas/observe/members.js";
import { kubernetesServiceIn } from "../../replicas/observe/shared-objects.js";
import { describeFinding } from "../../replicas/report.js";
import { type Check, type CheckResult, failed, ok, todo, withCluster } from "../check.js";
import type { ClusterInputs } from "../inputs.js";

export const certificatesCheck: Check = withCluster("certificates", judgeCertificates);

export function judgeCertificates({ memberList: { members }, services }: ClusterInputs): CheckResult {
  const clusterIp = kubernetesServiceIn(services)?.spec?.clusterIP;
  const [finding] = checkCertificates(members, clusterIp === undefined ? [] : [clusterIp], Date.now()).findings;
  if (finding) return failed(`serving certificate ${describeFinding(finding)}`, finding.remedy);
  const lacking = lackingName(members, "127.0.0.1");
  if (lacking.length === 0) return ok("the apiservers' serving certificates have every name that clients need");
  return todo(
    `the serving certificates of ${lacking.map(({ name }) => name).join(", ")} lack 127.0.0.1, so new nodes cannot join through the balancer`,
    "Existing nodes are not affected. Run kubemoor adopt cluster before the load balancer goes.",
  );
}

export function lackingName(members: readonly Member[], name: string): Member[] {
  return members.filter(({ certificate }) => certificate && !hasName(certificate.names, name));
}
