"""Watching runs and leaving them to run: the central scheduler, cron, notifications and the report."""
