"""Checking what users pass in, and turning it into what the engine reads."""
