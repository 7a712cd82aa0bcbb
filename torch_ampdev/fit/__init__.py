"""What `ampdev fit` measures inside a program, and the report that it makes of that."""
