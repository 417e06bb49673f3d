import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

export default typescript.config(
  { ignores: ["dist", "src/generated"] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  { files: ["tests/*.ts"], extends: [typescript.configs.recommended] },
  {
    files: ["src/*.ts"],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
  },
);
