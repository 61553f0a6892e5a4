"""DICOM. Nothing here quotes a tag, or a name that the user did not type, that could identify a patient."""
