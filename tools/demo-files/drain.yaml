defaults:
  drain: {before: [echo, "${host} takes no more work"], after: [echo, "${host} takes work again"]}
