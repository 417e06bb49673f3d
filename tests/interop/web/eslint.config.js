// The rules for the web console, in broker/adapters/http/web.

const js = require("@eslint/js");

const REQUESTS = ["fetch", "EventSource", "WebSocket", "XMLHttpRequest"];
const MARKUP = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "srcdoc"];

module.exports = [
  js.configs.recommended,
  {
    rules: {
      eqeqeq: "error",
      "no-eval": "error",
      "no-restricted-globals": [
        "error",
        ...REQUESTS.map((name) => ({ name, message: "Requests go through api.js." })),
      ],
      "no-restricted-properties": [
        "error",
        ...MARKUP.map((property) => ({ property, message: "Build elements with ui/dom.js." })),
      ],
      // tsc finds undefined names, and knows the browser's.
      "no-undef": "off",
      "no-var": "error",
      "prefer-const": "error",
    },
  },
  { files: ["broker/adapters/http/web/api.js"], rules: { "no-restricted-globals": "off" } },
];
