"""The contract that steps keep, the plan that lists them, and how it runs."""
