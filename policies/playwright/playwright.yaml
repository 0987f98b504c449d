# Readers open and read pages of listed sites. Operators also click and type. Nobody runs code or
# touches files. A link or a redirect can leave those sites, so restrict the browser's network with a firewall too.
version: 1
upstream: playwright

rules:
  - id: open-listed-sites
    allow: { tools: [browser_navigate] }
    to: { roles: [reader, operator] }
    when: url_matches(args.url, ["https://example.com", "https://*.example.com"])
    reason: Only example.com can be opened.

  - id: look
    allow: &looking
      tools: [browser_snapshot, browser_find, browser_take_screenshot, browser_console_messages]
    to: { roles: [reader, operator] }

  - id: no-saved-files
    deny: *looking
    when: has(args.filename)
    reason: Leave out filename; the result is returned instead.

  - id: move-about
    allow: { tools: [browser_navigate_back, browser_wait_for, browser_close] }
    to: { roles: [reader, operator] }

  - id: act
    allow: { tools: [browser_click, browser_type, browser_fill_form, browser_select_option, browser_press_key] }
    to: { roles: [operator] }

labels:
  # Nearly every result quotes the page. If the same agent can reach private data, `toolgate flows` shows what to close.
  - { label: untrusted, tools: ["*"] }
  - label: outbound
    tools: [browser_navigate, browser_click, browser_type, browser_fill_form, browser_select_option, browser_press_key]

tools:
  # A click may place an order, so whatever is not named below takes a key.
  "*": { effect: write }
  # These change only which page is open, so they take no key.
  browser_navigate: &keyless { effect: write, idempotency: { key: none } }
  browser_navigate_back: *keyless
  browser_close: *keyless
  browser_snapshot: { effect: read }
  browser_find: { effect: read }
  browser_take_screenshot: { effect: read }
  browser_console_messages: { effect: read }
  browser_wait_for: { effect: read }

rate_limits:
  - { id: per-caller, tools: ["*"], calls: 120, per: 1m }
