"""What runs on a node. It travels as a zip file, so: standard library only, Python 3.8, relative imports."""
