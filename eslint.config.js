import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target", "fuzz"] },
  js.configs.recommended,
  { languageOptions: { globals: { ...globals.node, ...globals.browser } } },
  // The page's files are joined into one script, so it is the type checker that follows their names.
  { files: ["src/console/page/*.js"], rules: { "no-undef": "off", "no-redeclare": ["error", { builtinGlobals: false }], "no-unused-vars": ["error", { vars: "local" }] }, languageOptions: { sourceType: "script" } },
];
