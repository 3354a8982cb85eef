"""Settings, their parsing, and recipes."""
