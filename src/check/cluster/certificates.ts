import { checkCertificates, hasName } from "../../replicas/compare/certificates.js";
import { kubernetesServiceIn } from "../../replicas/observe/shared-objects.js";
import { describeFinding } from "../../replicas/report.js";
import { type Check, failed, ok, todo, withCluster } from "../check.js";

export const certificatesCheck: Check = withCluster("certificates", ({ memberList: { members }, services }) => {
  const clusterIp = kubernetesServiceIn(services)?.spec?.clusterIP;
  const [finding] = checkCertificates(members, clusterIp === undefined ? [] : [clusterIp], Date.now()).findings;
  if (finding) return failed(`serving certificate ${describeFinding(finding)}`, finding.remedy);
  const lacking = members.filter(({ certificate }) => certificate && !hasName(certificate.names, "127.0.0.1"));
  if (lacking.length === 0) return ok("the apiservers' serving certificates have every name that clients need");
  return todo(
    `the serving certificates of ${lacking.map(({ name }) => name).join(", ")} lack 127.0.0.1, so new nodes cannot join through the balancer`,
    "Existing nodes are not affected. Add 127.0.0.1 to certSANs before the load balancer goes: see docs/joining.md.",
  );
});
