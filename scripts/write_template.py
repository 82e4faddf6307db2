"""Copies the functions' sources into the template. Usage: python -m scripts.write_template"""

import re
import textwrap
from pathlib import Path

from provisioner.backends.ec2.template import TEMPLATE

_CODE = re.compile(r"(copies this from (\S+)\.\n *ZipFile: \|\n)(\n* {10}.*\n)+")


def _renewed(found: re.Match[str]) -> str:
    return found[1] + textwrap.indent(Path(found[2]).read_text(), " " * 10)


if __name__ == "__main__":
    TEMPLATE.write_text(_CODE.sub(_renewed, TEMPLATE.read_text()))
