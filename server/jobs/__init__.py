"""The queue and the history. A job is always in exactly one of them."""
