/** Returns the command line that runs `command` in a new sandbox. */
export function inSandbox(command: readonly string[]): string[];
