"""The steps of a run. Each means "make it so": any process may run it again, from any point."""
