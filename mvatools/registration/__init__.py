"""Linear and deformable registration."""
