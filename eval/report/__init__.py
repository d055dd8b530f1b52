"""The verdict, the tables and the page."""
