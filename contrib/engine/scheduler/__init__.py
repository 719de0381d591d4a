"""Talking to Luigi's schedulers, which grant resources and show the web view."""
