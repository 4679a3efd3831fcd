/** The body of an apiserver's refusal. */
export interface Status {
    readonly code: number;
    /** Such as NotFound, Conflict or Forbidden. */
    readonly reason?: string;
    readonly message?: string;
    readonly details?: {
        readonly name?: string;
        readonly group?: string;
        readonly kind?: string;
        readonly causes?: readonly {
            readonly reason?: string;
            readonly message?: string;
            readonly field?: string;
        }[];
        readonly retryAfterSeconds?: number;
    };
}
/** An apiserver answered with an error. */
export declare class ApiError extends Error {
    readonly status: Status;
    /** The address of the replica that answered. */
    readonly replica: string;
    readonly name: string;
    /** The HTTP status code. */
    readonly code: number;
    constructor(request: string, status: Status, 
    /** The address of the replica that answered. */
    replica: string);
}
/** No replica answered before the deadline. If this was a write, it was not applied. */
export declare class UnavailableError extends Error {
    readonly name: string;
}
/** A write reached a replica, and may or may not have been applied. Read the object before trying again. */
export declare class OutcomeUnknownError extends Error {
    /** The address of the replica that was sent the write. */
    readonly replica: string;
    readonly name: string;
    /** The server's own error, if it gave one. */
    readonly status: Status | undefined;
    constructor(request: string, 
    /** The address of the replica that was sent the write. */
    replica: string, cause: unknown);
}
