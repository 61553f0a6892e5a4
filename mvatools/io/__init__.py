"""Files, a module per format. LPS and other foreign conventions end here."""
