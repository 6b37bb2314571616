"""Validated models and errors. Nothing here does I/O."""
