// For all JavaScript and TypeScript in the repository. scripts/lint-sdks runs it from the root.
import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import globals from "globals";
import typescript from "typescript-eslint";

export default defineConfig(
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  { files: ["**/*.{ts,tsx,mts,cts}"], extends: [typescript.configs.recommended] },
  {
    files: ["sdk/typescript/src/**/*.ts", "console/src/**/*.{ts,tsx}"],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
  },
);
