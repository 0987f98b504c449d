version: 1
policies: .
strict: true
unlisted_tools: tool_error

auth:
  api_keys:
    # No key has this hash. Replace the entry with one from: toolgate api-key NAME --role operator
    - { subject: nobody, sha256: "0000000000000000000000000000000000000000000000000000000000000000" }

upstreams:
  playwright:
    command: [npx, -y, "@playwright/mcp@0.0.86", --headless, --isolated]
