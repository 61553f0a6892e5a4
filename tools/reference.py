"""Print docs/reference.md, from the commands themselves."""

import inspect
from typing import Any

import typer

from mvatools.cli.app import build
from mvatools.cli.registry import COMMANDS, SHARED_PANEL


def row(parameter: Any) -> str:
    is_option = parameter.param_type_name == "option"
    value = parameter.metavar or "|".join(map(str, getattr(parameter.type, "choices", ()))) or "N"
    name = ", ".join(parameter.opts) + ("" if parameter.is_flag else f" {value}") if is_option else value
    default = parameter.show_default if isinstance(parameter.show_default, str) else parameter.default
    default = (
        "required" if parameter.required else "" if default is None or default is False else f"`{default}`"
    )
    return (
        "| " + " | ".join(cell.replace("|", r"\|") for cell in (f"`{name}`", parameter.help, default)) + " |"
    )


def table(parameters: list[Any]) -> list[str]:
    return (
        ["| Argument | Meaning | Default |", "|---|---|---|", *map(row, parameters), ""] if parameters else []
    )


def reference() -> str:
    root: Any = typer.main.get_command(build())
    lines, shared, family = [], {}, None
    for command in COMMANDS:
        node = root
        for word in command.name.split():
            node = node.commands[word]
        if command.family != family:
            family = command.family
            lines += [f"## {family}", ""]
        own = [each for each in node.params if each.rich_help_panel != SHARED_PANEL]
        shared |= {each.name: each for each in node.params if each not in own}
        lines += [f"### mva {command.name}", "", inspect.cleandoc(node.help), ""]
        lines += ["```sh", command.example, "```", "", *table(own)]
    opening = ["# Command reference", "", "`make docs` writes this page from the commands.", ""]
    sharing = ["## Shared options", "", "Each command takes those that mean something to it.", ""]
    return "\n".join([*opening, *sharing, *table(list(shared.values())), *lines])


if __name__ == "__main__":
    print(reference(), end="")
