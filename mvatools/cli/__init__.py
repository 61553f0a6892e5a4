"""The mva command. Nothing here imports NumPy until a command runs."""
