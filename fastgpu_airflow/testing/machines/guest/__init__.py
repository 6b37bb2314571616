"""Programs that are copied into a machine and run there, on the standard library alone."""
