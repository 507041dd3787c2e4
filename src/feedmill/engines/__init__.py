"""Tasks, and what runs them: threads on this machine, or Ray."""
