# What no agent gets to see of an order.
version: 1
upstream: orders

filters:
  - id: customer-privacy
    tools: [get_orders, search_orders]
    remove: [internalNotes]
    mask: { kinds: [card, email] }
