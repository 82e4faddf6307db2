"""The GPU report's program, which runs on the machine with the image's own Python.

The modules are sent as one file, without annotations or docstrings. They may use only the standard
library and the syntax of Python 3.6, which clusters still have. No two may define the same name.
"""
