"""The files in reports/, and the summary for a terminal."""
