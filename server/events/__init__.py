"""Gets events to the sockets that should see them."""
