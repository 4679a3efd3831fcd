import { readText } from "../base/files.js";
import type { Material } from "./load.js";

export async function contentOf(material: Material | undefined): Promise<string | undefined> {
  if (!material || "inline" in material) return material?.inline;
  return readText(material.file).catch((error: unknown) => material.ifUnreadable ?? Promise.reject(error));
}
