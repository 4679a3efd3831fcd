import { KubeConfig as OfficialKubeConfig } from "@kubernetes/client-node";
import type { ConnectOptions } from "../types.js";
export type FailoverOptions = Pick<ConnectOptions, "servers" | "discover" | "log">;
type RequestContext = Parameters<OfficialKubeConfig["applySecurityAuthentication"]>[0];
export declare class KubeConfig extends OfficialKubeConfig {
    #private;
    constructor(options?: FailoverOptions);
    /** The official loader drops extensions, and every loader of files ends up here. */
    loadFromString(...args: Parameters<OfficialKubeConfig["loadFromString"]>): void;
    applySecurityAuthentication(context: RequestContext): Promise<void>;
    applyToHTTPSOptions(options: Parameters<OfficialKubeConfig["applyToHTTPSOptions"]>[0]): Promise<void>;
    /** Ends calls, watches and informers, and stops probing. An idle one does not keep the process alive anyway. */
    close(): Promise<void>;
}
export {};
