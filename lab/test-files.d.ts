export function labFiles(): string[];
