"""Hooks: the operators' only way to the outside."""
