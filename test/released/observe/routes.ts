import type { Scenario } from "../scenario/scenario.js";
import { jsonFields } from "./json-fields.js";

const ROUTES = [
  { owner: "balancer", address: "127.0.0.1:7446", paths: ["/status", "/healthz", "/readyz", "/metrics"] },
  { owner: "balancer", address: "127.0.0.1:7447", paths: ["/metrics"] },
  { owner: "proxy", address: "127.0.0.1:7448", paths: ["/status", "/readyz", "/livez"] },
  { owner: "proxy", address: "127.0.0.1:10249", paths: ["/metrics", "/proxyMode", "/healthz"] },
  { owner: "proxy", address: "10.77.0.21:10256", paths: ["/healthz", "/livez"] },
  { owner: "healthCheckNodePort", address: "10.77.0.21:30100", paths: ["/healthz"] },
  { owner: "controller", address: "127.0.0.1:7449", paths: ["/healthz", "/readyz", "/metrics"] },
];

/** Each route's status code, media type, custom headers and JSON fields. */
export async function observeRoutes({ http }: Scenario): Promise<string[]> {
  const facts: string[] = [];
  for (const { owner, address, paths } of ROUTES) {
    for (const path of paths) {
      const reply = await http.get(`http://${address}${path}`).catch(() => undefined);
      if (!reply) continue;
      const details = [
        `answers ${reply.status}`,
        `is ${reply.headers["content-type"]?.split(";")[0]}`,
        ...Object.keys(reply.headers).flatMap((name) => (name.startsWith("x-") ? [`has header ${name}`] : [])),
        ...jsonFields(reply.body),
      ];
      facts.push(...details.map((detail) => `${owner} ${address}${path} ${detail}`));
    }
  }
  return facts;
}
