"""Copies the backstop's source into the template. Usage: python -m scripts.write_template"""

import re
import textwrap
from pathlib import Path

from provisioner.backends.ec2 import backstop
from provisioner.backends.ec2.template import TEMPLATE

if __name__ == "__main__":
    code = textwrap.indent(Path(backstop.__file__).read_text(), " " * 10)
    block = re.compile(r"(?<=ZipFile: \|\n)(\n* {10}.*\n)+")
    TEMPLATE.write_text(block.sub(lambda _: code, TEMPLATE.read_text()))
