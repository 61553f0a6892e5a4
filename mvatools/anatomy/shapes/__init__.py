"""Statistical shape models, and active shape search."""
