"""What `optimize` has done to a model."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from torch import nn

Subject = Literal["attention", "padding", "linear layers", "activations"]


@dataclass(frozen=True)
class OptimizationReport:
    """Each entry is a line of text, which starts with its subject. Printing it shows them all."""

    taken: tuple[str, ...]
    left: tuple[str, ...]

    def __str__(self) -> str:
        sections = {"Taken": self.taken or ("nothing",), "Left": self.left}
        return "\n".join(
            "\n  ".join([f"{title}:", *lines]) for title, lines in sections.items() if lines
        )


@dataclass
class Notes:
    """Counts the modules of one class that meet one fate, so that each group takes one line."""

    taken: Counter[tuple[Subject, str, str]] = field(default_factory=Counter)
    left: Counter[tuple[Subject, str, str]] = field(default_factory=Counter)

    def take(self, subject: Subject, module: object, how: str = "") -> None:
        self.taken[subject, type(module).__name__, how and f", {how}"] += 1

    def take_on_cpu(self, subject: Subject, module: nn.Module) -> None:
        if all(parameter.is_cpu for parameter in module.parameters()):
            self.take(subject, module)
        else:
            self.leave(subject, module, "it is not on the CPU")

    def leave(self, subject: Subject, module: object, why: str) -> None:
        self.left[subject, type(module).__name__, f", because {why}"] += 1

    def report(self) -> OptimizationReport:
        taken, left = (
            tuple(
                f"{subject}: {count} {name}{rest}" for (subject, name, rest), count in group.items()
            )
            for group in (self.taken, self.left)
        )
        return OptimizationReport(taken, left)
