// Converts and restores the text of a kubeconfig, with no cluster.
import { parseServer } from "../../src/base/address.js";
import type { YamlFile } from "../../src/base/yaml/file.js";
import { selectEntries } from "../../src/kubeconfig/load.js";
import { applyConversion, undoConversion } from "../../src/workstation/conversion/contexts.js";
import { PrivateFileWriter } from "../../src/workstation/conversion/private-file-writer.js";
import { KubeconfigFiles } from "../../src/workstation/files/kubeconfig-files.js";

export const CONVERSION = { port: 20_001, id: "4821e937", idleSeconds: 300, seeds: [parseServer("10.0.0.1")] };

export const clusterOf = (file: YamlFile) => selectEntries([file]).cluster;

export async function convert(file: YamlFile, context?: string, conversion = CONVERSION) {
  const [files, privateFiles] = [new KubeconfigFiles([file]), new PrivateFileWriter()];
  applyConversion(files, privateFiles, [files.select(context).context.name], conversion);
  await privateFiles.save();
  return files.current[0]!.text;
}

export function restore(file: YamlFile, context?: string) {
  const files = new KubeconfigFiles([file]);
  undoConversion(files, new PrivateFileWriter(), [files.select(context).context.name]);
  return files.current[0]!.text;
}
