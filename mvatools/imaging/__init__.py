"""Image formation: projection, reconstruction, phantoms and simulation."""
