"""Whatever runs prompts for the queue."""
