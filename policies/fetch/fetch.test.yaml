version: 1
upstream: fetch
tests:
  - name: a reader fetches a listed site
    caller: { roles: [reader] }
    tool: fetch
    arguments: { url: "https://docs.example.com/guide?page=2" }
    expect: allow

  - name: a caller without the role fetches nothing
    caller: { roles: [] }
    tool: fetch
    arguments: { url: "https://example.com/" }
    expect: FORBIDDEN

  - name: another site is refused
    caller: { roles: [reader] }
    tool: fetch
    arguments: { url: "https://other.test/example.com" }
    expect: FORBIDDEN

  - name: a listed name before an @ is no host
    caller: { roles: [reader] }
    tool: fetch
    arguments: { url: "https://example.com@other.test/" }
    expect: FORBIDDEN

  - name: a listed name at the start of a host is not enough
    caller: { roles: [reader] }
    tool: fetch
    arguments: { url: "https://example.com.other.test/" }
    expect: FORBIDDEN

  - name: plain HTTP is refused
    caller: { roles: [reader] }
    tool: fetch
    arguments: { url: "http://example.com/" }
    expect: FORBIDDEN

  - name: another port is refused
    caller: { roles: [reader] }
    tool: fetch
    arguments: { url: "https://example.com:8443/" }
    expect: FORBIDDEN

  - name: an address is refused
    caller: { roles: [reader] }
    tool: fetch
    arguments: { url: "https://192.0.2.1/" }
    expect: FORBIDDEN

  - name: a file is refused
    caller: { roles: [reader] }
    tool: fetch
    arguments: { url: "file:///data/notes.txt" }
    expect: FORBIDDEN

  - name: a page comes in pieces
    caller: { roles: [reader] }
    tool: fetch
    arguments: { url: "https://example.com/", max_length: 900000 }
    expect: VALIDATION_ERROR

  - name: the prompt is no way around the list
    caller: { roles: [reader] }
    prompt: fetch
    arguments: { url: "https://other.test/" }
    expect: FORBIDDEN
