"""The `fastgpu` command."""
