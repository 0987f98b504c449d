version: 1
upstream: orders
tests:
  - name: reporting reads orders
    caller: &reporting { subject: r1, roles: [reporting] }
    tool: get_orders
    expect: allow
    rule: staff-read

  - name: reporting cannot refund
    caller: *reporting
    tool: refund_order
    arguments: &small { orderId: ORD-4823, reason: late, amountCents: 4200 }
    expect: FORBIDDEN

  - name: support makes a small refund
    caller: &support { subject: s1, roles: [support] }
    tool: refund_order
    arguments: *small
    lookups: &order { order: { totalCents: 38000 } }
    expect: allow
    rule: support-refunds

  - name: a large refund needs a confirmation
    caller: *support
    tool: refund_order
    arguments: &large { orderId: ORD-4823, reason: late, amountCents: 20001 }
    lookups: *order
    expect: CONFIRMATION_REQUIRED
    rule: large-refunds

  - name: a confirmed large refund goes through
    caller: *support
    tool: refund_order
    arguments: *large
    lookups: *order
    confirm: accept
    expect: allow

  - name: no refund is over $500
    caller: *support
    tool: refund_order
    arguments: { orderId: ORD-4823, reason: late, amountCents: 50001, confirm: true }
    expect: VALIDATION_ERROR

  - name: refunds stop at the day's budget
    caller: *support
    tool: refund_order
    arguments: *small
    lookups: *order
    spent: { refund-total: 199000 }
    expect: BUDGET_EXCEEDED
    rule: refund-total

  - name: nobody deletes an order
    caller: *support
    tool: delete_order
    arguments: { orderId: ORD-4823 }
    expect: FORBIDDEN

  - name: no refund is over the order's total
    caller: *support
    tool: refund_order
    arguments: *small
    lookups: { order: { totalCents: 4199 } }
    expect: FORBIDDEN
    rule: within-total

  - name: a refund that was cut off is done if the server lists it
    caller: *support
    tool: refund_shipping
    arguments: &lamp { orderId: ORD-4823 }
    write_started: 2026-03-02T10:00:00Z
    lookups: { refunds: { items: [{ kind: shipping }] } }
    expect: ALREADY_DONE

  - name: otherwise it runs again, after half a minute
    caller: *support
    tool: refund_shipping
    arguments: *lamp
    write_started: 2026-03-02T10:00:00Z
    now: 2026-03-02T10:00:30Z
    lookups: { refunds: { items: [{ kind: goods }] } }
    expect: allow

  - name: support writes to anyone at first
    caller: *support
    tool: send_email
    arguments: &stranger { to: someone@other.example, body: Hello }
    seen: [private]
    expect: allow

  - name: after a ticket, a stranger gets no email
    caller: *support
    tool: send_email
    arguments: *stranger
    seen: [private, untrusted]
    lookups: &customers { customers: { emails: [buyer@example.com] } }
    expect: FORBIDDEN
    rule: customers-only-after-untrusted-input

  - name: after a ticket, a customer still does
    caller: *support
    tool: send_email
    arguments: { to: buyer@example.com, body: Hello }
    seen: [private, untrusted]
    lookups: *customers
    expect: allow
