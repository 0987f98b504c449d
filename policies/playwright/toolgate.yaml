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
    # First: npm install --global @playwright/mcp@0.0.86, and install Chromium.
    # The browser's own sandbox cannot start inside this one. It needs version 9 of Landlock: see docs/reference/sandbox.md.
    command: [playwright-mcp, --headless, --isolated, --no-sandbox, --executable-path, /usr/lib/chromium/chromium]
    cwd: /data # it saves snapshots there
    sandbox: { read: [/proc], write: [/data], network: true }
