"""Rewrites the runners file's schema. Usage: python -m scripts.write_schema"""

from pathlib import Path

import provisioner
from provisioner.inputs.schema import FILE_NAME, schema_text

if __name__ == "__main__":
    Path(provisioner.__file__).with_name(FILE_NAME).write_text(schema_text())
