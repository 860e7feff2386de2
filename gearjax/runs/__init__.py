"""The run directory: what it holds, how it grows, and earlier formats."""
