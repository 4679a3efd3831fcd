/** Something that the user gave is wrong. The message names the cause and the next step, and needs no stack trace. */
export declare class ConfigError extends Error {
    readonly name: string;
}
export declare function messageOf(error: unknown): string;
/** The system's code for an error, such as ENOENT. */
export declare function codeOf(error: unknown): string | undefined;
/** Whether this machine ran out of something, which says nothing about the other end. */
export declare function isLocalShortage(error: unknown): boolean;
