# Readers fetch pages of listed sites. The server follows redirects, which the gateway does not see, so list only sites
# that you trust not to redirect, and restrict the server's network too. The server's prompt also fetches, and is not
# allowed.
version: 1
upstream: fetch

rules:
  - id: listed-sites
    allow: { tools: [fetch] }
    to: { roles: [reader] }
    when: url_matches(args.url, ["https://example.com", "https://*.example.com"])
    reason: Only example.com can be fetched.

labels:
  - { label: untrusted, tools: [fetch] }
  - { label: outbound, tools: [fetch] }

tools:
  fetch:
    effect: read
    schema:
      properties:
        # A URL is also a way to send data out.
        url: { maxLength: 500 }
        max_length: { maximum: 50000 }

rate_limits:
  - { id: per-caller, tools: [fetch], calls: 60, per: 1m }
