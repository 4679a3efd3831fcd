// The parts of the credential plugin that need the YAML parser and the schemas.
export { runPlugin } from "../kubeconfig/exec-plugin.js";
export { findEntries } from "../on-demand/entries.js";
