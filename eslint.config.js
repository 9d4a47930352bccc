import js from "@eslint/js";

export default [
  { ignores: ["target", "fuzz"] },
  js.configs.recommended,
  { files: ["src/**/*.js"], languageOptions: { globals: { document: "readonly", window: "readonly", Event: "readonly" } } },
];
