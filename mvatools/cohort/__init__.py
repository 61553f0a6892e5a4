"""Plans, resumes and spreads the work on many subjects, and gathers their reports."""
