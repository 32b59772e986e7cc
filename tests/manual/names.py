"""Reads the public names from the headers and from the Python package's sources."""

import ast
import re

from pages import ROOT


def declarations(code):
    """Yields each declaration of a scope, as its head and what its braces hold, or else None."""
    start = depth = opening = 0
    for index, character in enumerate(code):
        if character in "({":
            opening = index if depth == 0 else opening
            depth += 1
        elif character in ")}":
            depth -= 1
        if depth == 0 and character in ";}":
            is_braced = character == "}"
            head = " ".join(code[start : opening if is_braced else index].split())
            yield head, code[opening + 1 : index] if is_braced else None
            start = index + 1


def without_template_arguments(head):
    count = 1
    while count:
        head, count = re.subn(r"<[^<>]*>", "", head)
    return head.removeprefix("template ")


def names_in(code, owner="", is_public=True):
    """Yields the names that a scope declares, as `name` or `Class::name`."""
    for text, inside in declarations(code):
        *labels, head = re.split(r"\b(public|protected|private):(?!:) ?", text)
        is_public = labels[-1] == "public" if labels else is_public
        head = without_template_arguments(head).replace("ATTNOPS_API ", "")
        if not is_public or re.search(r"\b(friend|operator|override|static_assert)\b|~|^$", head):
            continue
        if found := re.match(r"(namespace|enum class|enum|class|struct) ([\w:]+)", head):
            # The manual knows a module by its holder, such as Encoder for EncoderImpl.
            kind, name = found[1], found[2].removesuffix("Impl")
            if inside is None or "detail" in name.split("::"):
                continue
            if kind == "namespace":
                yield from names_in(inside)
                continue
            yield owner + name
            if kind.startswith("enum"):
                yield from (f"{name}::{value}" for value in re.findall(r"\bk[A-Z]\w*", inside))
            else:
                yield from names_in(inside, f"{name}::", is_public=kind == "struct")
        elif found := re.match(r"TORCH_(ARG|MODULE)\(.*?(\w+)\)", head):
            yield owner + found[2]
        else:  # a function, an alias, or one or more variables
            for name in re.findall(r"(\w+) ?(?:,|$)", re.split(r"[(=]", head)[0]):
                yield owner + name.removesuffix("Impl")


def cpp_names(header):
    code = re.sub(r"//.*|^#.*", "", header, flags=re.MULTILINE)
    # The options of every search are inherited from a class in `detail`.
    return set(names_in(code)) | set(re.findall(r"ATTNOPS_SEARCH_ARG\((\w+)\)", code))


def python_names(source):
    """Those in `__all__`."""
    return {
        name
        for node in ast.parse(source).body
        if isinstance(node, ast.Assign) and ast.unparse(node.targets) == "__all__"
        for name in ast.literal_eval(node.value)
    }


def public_names():
    """Maps each file to its names."""
    headers = sorted(ROOT.glob("include/attnops/**/*.h"))
    modules = [ROOT / "python/attnops/__init__.py", *sorted(ROOT.glob("python/attnops/[!_]*.py"))]
    found = {file: cpp_names(file.read_text("utf-8")) for file in headers}
    found |= {file: python_names(file.read_text("utf-8")) for file in modules}
    return {str(file.relative_to(ROOT)): names for file, names in found.items() if names}
