"""Facts become findings, and findings a verdict. Each group of rules has one module."""
