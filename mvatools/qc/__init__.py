"""The pictures that a person checks a result with."""
