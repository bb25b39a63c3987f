"""The files in reports/, their figures, and the summary for a terminal."""
