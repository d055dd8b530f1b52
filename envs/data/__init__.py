"""Users' files: tables, recorded runs, questions and logs."""
