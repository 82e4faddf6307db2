"""Joins the modules of the GPU report into one short file for the machine."""

import ast
from functools import cache
from pathlib import Path

_MODULES = ("gpus", "samples", "job_steps", "text", "main")


@cache
def report_program() -> str:
    folder = Path(__file__).with_name("report")
    tree = ast.parse("".join((folder / f"{name}.py").read_text() for name in _MODULES))
    return ast.unparse(ast.fix_missing_locations(_Shortener().visit(tree))) + "\n"


class _Shortener(ast.NodeTransformer):
    """Removes what only a reader needs, since user data is short of room."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        is_docstring = isinstance(node.value, ast.Constant)
        return None if is_docstring else self.generic_visit(node)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST | None:
        return None if (node.module or "").startswith("provisioner.") else node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        for argument in node.args.args:
            argument.annotation = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        return ast.Assign([node.target], node.value) if node.value else None
