"""Sharing work among threads and processes."""
