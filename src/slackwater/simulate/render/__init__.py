"""Shows a report as terminal tables, as JSON or as a page."""
