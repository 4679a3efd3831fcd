// This file is a bundle of its own, which the credential plugin loads only when it must.
export * from "../workstation/plugin/slow-paths.js";
