"""The kernel decorator, and the compiled loops that several methods share."""
